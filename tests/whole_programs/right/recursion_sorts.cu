// Recursive device functions: quicksort, merge sort with scratch space on the stack, and a deep recursion.
#include <alloca.h>

#include "check.h"

const int ROWS = 4, N = 13;

__device__ void quicksort(int *data, int count) {
    if (count < 2) return;
    int pivot = data[count - 1], smaller = 0;
    for (int i = 0; i < count; ++i) {
        int value = data[i];
        if (value <= pivot) {
            data[i] = data[smaller];
            data[smaller++] = value;
        }
    }
    quicksort(data, smaller - 1);
    quicksort(data + smaller, count - smaller);
}

__device__ void mergeSort(int *data, int count) {
    if (count < 2) return;
    int half = count / 2;
    int *left = (int *)alloca(half * sizeof(int));
    for (int i = 0; i < half; ++i) left[i] = data[i];
    mergeSort(left, half);
    mergeSort(data + half, count - half);
    for (int i = 0, j = half, out = 0; i < half; ++out) {
        data[out] = j < count && data[j] < left[i] ? data[j++] : left[i++];
    }
}

__device__ unsigned digest(unsigned n) { return n == 0 ? 1 : (digest(n - 1) * 31 + n) % 1000003; }

__global__ void sortRows(int (*rows)[N]) {
    int *row = rows[threadIdx.x];
    if (threadIdx.x % 2 == 0) {
        quicksort(row, N);
    } else {
        mergeSort(row, N);
    }
}

__global__ void descend(unsigned depth) { printf("digest %u\n", digest(depth)); }

int main() {
    CUDA_CHECK(cudaDeviceSetLimit(cudaLimitStackSize, 32 * 1024));
    int rows[ROWS][N], (*d_rows)[N];
    for (int i = 0; i < ROWS * N; ++i) rows[i / N][i % N] = (i * i * 37 + 11) % 101;
    CUDA_CHECK(cudaMalloc(&d_rows, sizeof(rows)));
    CUDA_CHECK(cudaMemcpy(d_rows, rows, sizeof(rows), cudaMemcpyHostToDevice));
    sortRows<<<1, ROWS>>>(d_rows);
    CUDA_CHECK(cudaMemcpy(rows, d_rows, sizeof(rows), cudaMemcpyDeviceToHost));
    for (auto &row : rows) {
        for (int value : row) printf("%4d", value);
        printf("\n");
    }
    descend<<<1, 1>>>(600);
    CUDA_CHECK(cudaDeviceSynchronize());
    CUDA_CHECK(cudaFree(d_rows));
    return 0;
}
