// The host reads the result through the device's pointer, with no copy.
#include <cstdio>

__global__ void answer(int *result) { *result = 42; }

int main() {
    int *d_result;
    cudaMalloc(&d_result, sizeof(int));
    answer<<<1, 1>>>(d_result);
    cudaDeviceSynchronize();
    printf("%d\n", *d_result);  // finding: invalid_pointer
    cudaFree(d_result);
}
