// The kernel updates its input, and the host copies back an output that nothing wrote.
#include <cstdio>

__global__ void square(float *in, float *out) { in[threadIdx.x] *= in[threadIdx.x]; }

int main() {
    float host[64], *in, *out;
    for (int i = 0; i < 64; i++) host[i] = i;
    cudaMalloc(&in, sizeof(host));
    cudaMalloc(&out, sizeof(host));
    cudaMemcpy(in, host, sizeof(host), cudaMemcpyHostToDevice);
    square<<<1, 64>>>(in, out);
    cudaMemcpy(host, out, sizeof(host), cudaMemcpyDeviceToHost);  // finding: uninitialized
    printf("%.1f\n", host[63]);
}
