// A kernel uses a pointer that was kept when its array was replaced by a new one.
#include <cstdio>

__global__ void fill(int *data, int value) {
    data[threadIdx.x] = value;  // finding: use_after_free
}

int main() {
    int *buffer;
    cudaMalloc(&buffer, 64 * sizeof(int));
    int *secondHalf = buffer + 32;
    cudaFree(buffer);
    cudaMalloc(&buffer, 128 * sizeof(int));
    fill<<<1, 32>>>(secondHalf, 7);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
