// A float** on the device: Pascal's triangle, with an allocation of its own length for each row.
#include "check.h"

#define ROWS 12

__global__ void nextRow(float **rows, int r) {
    int i = threadIdx.x;
    if (i > r) return;
    rows[r][i] = (i == 0 || i == r) ? 1.0f : rows[r - 1][i - 1] + rows[r - 1][i];
}

__global__ void rowSums(float **rows, float *sums) {
    int r = threadIdx.x;
    float sum = 0;
    for (int i = 0; i <= r; i++) sum += rows[r][i];
    sums[r] = sum;
}

int main() {
    float *rows[ROWS], **d_rows, *d_sums;
    for (int r = 0; r < ROWS; r++) CUDA_CHECK(cudaMalloc(&rows[r], (r + 1) * sizeof(float)));
    CUDA_CHECK(cudaMalloc(&d_rows, sizeof(rows)));
    CUDA_CHECK(cudaMalloc(&d_sums, ROWS * sizeof(float)));
    CUDA_CHECK(cudaMemcpy(d_rows, rows, sizeof(rows), cudaMemcpyHostToDevice));

    for (int r = 0; r < ROWS; r++) nextRow<<<1, 32>>>(d_rows, r);
    rowSums<<<1, ROWS>>>(d_rows, d_sums);

    float sums[ROWS], row[ROWS];
    CUDA_CHECK(cudaMemcpy(sums, d_sums, sizeof(sums), cudaMemcpyDeviceToHost));
    for (int r = 0; r < ROWS; r++) {
        CUDA_CHECK(cudaMemcpy(row, rows[r], (r + 1) * sizeof(float), cudaMemcpyDeviceToHost));
        for (int i = 0; i <= r; i++) printf("%.0f ", row[i]);
        printf("= %.0f\n", sums[r]);
        CUDA_CHECK(cudaFree(rows[r]));
    }
    CUDA_CHECK(cudaFree(d_rows));
    CUDA_CHECK(cudaFree(d_sums));
    return 0;
}
