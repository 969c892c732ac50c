// A benchmark: a warm-up, then the same transpose 200 times between two events.
#include <chrono>
#include <vector>

#include "check.h"

#define TILE 32
#define ROWS_PER_PASS 8

__global__ void transpose(float *out, const float *in, int n) {
    __shared__ float tile[TILE][TILE + 1];
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    for (int j = 0; j < TILE; j += ROWS_PER_PASS) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * n + x];
    __syncthreads();
    x = blockIdx.y * TILE + threadIdx.x;
    y = blockIdx.x * TILE + threadIdx.y;
    for (int j = 0; j < TILE; j += ROWS_PER_PASS) out[(y + j) * n + x] = tile[threadIdx.x][threadIdx.y + j];
}

int main() {
    const int n = 256, repeats = 200;
    const size_t bytes = n * n * sizeof(float);
    std::vector<float> in(n * n), out(n * n);
    for (int i = 0; i < n * n; i++) in[i] = i;
    float *d_in, *d_out;
    CUDA_CHECK(cudaMalloc(&d_in, bytes));
    CUDA_CHECK(cudaMalloc(&d_out, bytes));
    CUDA_CHECK(cudaMemcpy(d_in, in.data(), bytes, cudaMemcpyHostToDevice));

    dim3 grid(n / TILE, n / TILE), block(TILE, ROWS_PER_PASS);
    transpose<<<grid, block>>>(d_out, d_in, n);
    CUDA_CHECK(cudaMemset(d_out, 0, bytes));

    cudaEvent_t start, stop;
    CUDA_CHECK(cudaEventCreate(&start));
    CUDA_CHECK(cudaEventCreate(&stop));
    auto before = std::chrono::steady_clock::now();
    CUDA_CHECK(cudaEventRecord(start));
    for (int i = 0; i < repeats; i++) transpose<<<grid, block>>>(d_out, d_in, n);
    CUDA_CHECK(cudaEventRecord(stop));
    CUDA_CHECK(cudaEventSynchronize(stop));
    bool clockMoved = std::chrono::steady_clock::now() > before;
    float ms;
    CUDA_CHECK(cudaEventElapsedTime(&ms, start, stop));
    printf("%d launches: the time is %s\n", repeats, ms > 0 && clockMoved ? "positive" : "not positive");

    CUDA_CHECK(cudaMemcpy(out.data(), d_out, bytes, cudaMemcpyDeviceToHost));
    int errors = 0;
    for (int i = 0; i < n * n; i++) errors += out[i] != in[i % n * n + i / n];
    printf("out[1] = %.0f, %d errors\n", out[1], errors);
    CUDA_CHECK(cudaFree(d_in));
    CUDA_CHECK(cudaFree(d_out));
    return errors != 0;
}
