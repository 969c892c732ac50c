// cudaMemcpy is given a number of elements, so three quarters of the input are never set.
#include <cstdio>

__global__ void twice(const float *in, float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * in[i];  // finding: uninitialized
}

int main() {
    const int n = 256;
    float host[n], *in, *out;
    for (int i = 0; i < n; i++) host[i] = i;
    cudaMalloc(&in, n * sizeof(float));
    cudaMalloc(&out, n * sizeof(float));
    cudaMemcpy(in, host, n, cudaMemcpyHostToDevice);
    twice<<<1, n>>>(in, out, n);
    cudaMemcpy(host, out, n * sizeof(float), cudaMemcpyDeviceToHost);
    printf("%.1f\n", host[n - 1]);
}
