// The host reads managed memory while the kernel that writes it may still be running.
#include <cstdio>

__global__ void fill(int *data) { data[threadIdx.x] = threadIdx.x; }

int main() {
    int *data;
    cudaMallocManaged(&data, 64 * sizeof(int));
    for (int i = 0; i < 64; i++) data[i] = 0;
    fill<<<1, 64>>>(data);
    printf("%d\n", data[63]);  // finding: race
    cudaFree(data);
}
