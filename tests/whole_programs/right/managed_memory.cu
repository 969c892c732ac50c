// Unified memory: cudaMallocManaged, __managed__ variables, advice and prefetching.
#include "check.h"

__managed__ float alpha = 2.0f;
__managed__ int large;
__device__ __managed__ int lastDigits[10];

__global__ void saxpy(int n, const float *x, float *y) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
        y[i] = alpha * x[i] + y[i];
        if (y[i] > 100.0f) atomicAdd(&large, 1);
        atomicAdd(&lastDigits[(int)y[i] % 10], 1);
    }
}

int main() {
    const int n = 4000;
    float *x, *y;
    CUDA_CHECK(cudaMallocManaged(&x, n * sizeof(float)));
    CUDA_CHECK(cudaMallocManaged(&y, n * sizeof(float)));
    for (int i = 0; i < n; i++) {
        x[i] = i % 64;
        y[i] = i % 3;
    }
    printf("alpha starts as %.1f and the counter as %d\n", alpha, large);

    cudaMemLocation gpu = {cudaMemLocationTypeDevice, 0};
    cudaMemLocation cpu = {cudaMemLocationTypeHost, 0};
    CUDA_CHECK(cudaMemAdvise(x, n * sizeof(float), cudaMemAdviseSetReadMostly, gpu));
    for (int round = 0; round < 2; round++) {
        CUDA_CHECK(cudaMemPrefetchAsync(y, n * sizeof(float), gpu, 0));
        saxpy<<<8, 128>>>(n, x, y);
        CUDA_CHECK(cudaMemPrefetchAsync(y, n * sizeof(float), cpu, 0));
        CUDA_CHECK(cudaDeviceSynchronize());

        double total = 0;
        for (int i = 0; i < n; i++) total += y[i];
        printf("round %d: total %.1f, %d above 100\n", round, total, large);
        alpha += 1.0f;
        large = 0;
    }
    for (int digit = 0; digit < 10; digit++) printf("%d: %d\n", digit, lastDigits[digit]);

    CUDA_CHECK(cudaFree(x));
    CUDA_CHECK(cudaFree(y));
    return 0;
}
