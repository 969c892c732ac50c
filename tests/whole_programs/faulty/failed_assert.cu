// One of the labels is too large for the kernel's assert.
#include <cassert>
#include <cstdio>

__global__ void count(const int *labels, int *counts, int classes) {
    int label = labels[threadIdx.x];
    assert(label < classes);  // finding: launch
    atomicAdd(&counts[label], 1);
}

int main() {
    int labels[] = {0, 2, 1, 3, 1, 0}, *d_labels, *d_counts;
    cudaMalloc(&d_labels, sizeof(labels));
    cudaMalloc(&d_counts, 3 * sizeof(int));
    cudaMemcpy(d_labels, labels, sizeof(labels), cudaMemcpyHostToDevice);
    cudaMemset(d_counts, 0, 3 * sizeof(int));
    count<<<1, 6>>>(d_labels, d_counts, 3);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
