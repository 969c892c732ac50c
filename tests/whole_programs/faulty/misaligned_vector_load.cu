// A float4 load from an address that is one float into an allocation.
#include <cstdio>

__global__ void sumFours(const float *in, float *out) {
    float4 v = reinterpret_cast<const float4 *>(in)[threadIdx.x];  // finding: misaligned
    out[threadIdx.x] = v.x + v.y + v.z + v.w;
}

int main() {
    float *in, *out;
    cudaMalloc(&in, 129 * sizeof(float));
    cudaMalloc(&out, 32 * sizeof(float));
    cudaMemset(in, 0, 129 * sizeof(float));
    sumFours<<<1, 32>>>(in + 1, out);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
