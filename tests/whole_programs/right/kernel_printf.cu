// A kernel's printf: its formats, and that its text appears when the host synchronizes.
#include "check.h"

__global__ void hello() { printf("Hello from thread %d of block %d\n", threadIdx.x, blockIdx.x); }

__global__ void formats(int number, float ratio, double precise, long long big, int *out) {
    printf("[%d] [%5d] [%-5d] [%05d] [%+d]\n", number, number, number, number, number);
    printf("[%u] [%x] [%#X] [%o] [%c] [100%%]\n", (unsigned)-number, 255, 255, 8, 'A' + 2);
    printf("[%f] [%.2f] [%8.3f] [%e] [%g]\n", ratio, ratio, precise, precise, 1e-5);
    printf("[%lld] [%llu] [%lu]\n", -big, (unsigned long long)big, sizeof(double));
    printf("[%s] [%8s] [%.3s]\n", number > 0 ? "positive" : "negative", "right", "truncated");
    for (int i = 0; i < 3; i++) printf("%d ", i * i);
    printf("\n");
    *out = number + 1;
}

int main() {
    int *d_out, out = 0;
    CUDA_CHECK(cudaMalloc(&d_out, sizeof(int)));

    printf("host: before the launch\n");
    hello<<<1, 4>>>();
    printf("host: after the launch\n");
    CUDA_CHECK(cudaDeviceSynchronize());
    printf("host: after cudaDeviceSynchronize\n");

    formats<<<1, 1>>>(42, 0.375f, 1234.5678, 1LL << 40, d_out);
    printf("host: before the copy\n");
    CUDA_CHECK(cudaMemcpy(&out, d_out, sizeof(int), cudaMemcpyDeviceToHost));
    printf("host: the copy brought %d\n", out);
    CUDA_CHECK(cudaFree(d_out));
    return 0;
}
