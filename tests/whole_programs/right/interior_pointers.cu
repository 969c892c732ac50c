// One allocation carved into arrays of several types, with copies and memsets that start inside it.
#include "check.h"

__global__ void weigh(const short *counts, const double *weights, double *products, int n) {
    int i = threadIdx.x;
    if (i < n) products[i] = counts[i] * weights[i];
}

// `middle` points into an array, so negative indices are valid.
__global__ void mirror(double *middle, int half) {
    int i = threadIdx.x;
    if (i < half) middle[i] += middle[-1 - i];
}

int main() {
    const int n = 16;
    char *arena;
    CUDA_CHECK(cudaMalloc(&arena, n * (2 * sizeof(double) + sizeof(short))));
    double *weights = (double *)arena;
    double *products = weights + n;
    short *counts = (short *)(products + n);

    double h_weights[n / 2];
    short h_counts[n];
    for (int i = 0; i < n / 2; i++) h_weights[i] = 0.25 * (i + 1);
    for (int i = 0; i < n; i++) h_counts[i] = i - 3;
    CUDA_CHECK(cudaMemcpy(weights, h_weights, sizeof(h_weights), cudaMemcpyHostToDevice));
    CUDA_CHECK(cudaMemcpy(weights + n / 2, weights, sizeof(h_weights), cudaMemcpyDeviceToDevice));
    CUDA_CHECK(cudaMemcpy(counts, h_counts, sizeof(h_counts), cudaMemcpyDefault));
    CUDA_CHECK(cudaMemset(counts + 5, 1, 2 * sizeof(short)));

    weigh<<<1, 32>>>(counts, weights, products, n);
    mirror<<<1, 32>>>(products + n / 2, n / 2);

    for (int i = 0; i < n; i++) {
        double product;
        CUDA_CHECK(cudaMemcpy(&product, &products[i], sizeof(double), cudaMemcpyDefault));
        printf("%2d: %.2f\n", i, product);
    }
    CUDA_CHECK(cudaFree(arena));
    return 0;
}
