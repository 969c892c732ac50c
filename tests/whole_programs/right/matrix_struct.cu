// Tiled matrix multiplication on structs that hold pointers, passed by value and through device memory.
#include <vector>

#include "check.h"

#define TILE 16

struct Matrix {
    int rows;
    float *elements;
    int cols;
    __device__ float at(int row, int col) const { return row < rows && col < cols ? elements[row * cols + col] : 0; }
};

__global__ void multiply(Matrix a, Matrix b, Matrix *c) {
    __shared__ float tileA[TILE][TILE], tileB[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty, col = blockIdx.x * TILE + tx;
    float sum = 0;
    for (int start = 0; start < a.cols; start += TILE) {
        tileA[ty][tx] = a.at(row, start + tx);
        tileB[ty][tx] = b.at(start + ty, col);
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += tileA[ty][k] * tileB[k][tx];
        __syncthreads();
    }
    if (row < c->rows && col < c->cols) c->elements[row * c->cols + col] = sum;
}

Matrix upload(int rows, int cols, int period) {
    std::vector<float> values(rows * cols);
    for (size_t i = 0; i < values.size(); i++) values[i] = (int)(i % period) - 2;
    Matrix m = {rows, nullptr, cols};
    CUDA_CHECK(cudaMalloc(&m.elements, values.size() * sizeof(float)));
    CUDA_CHECK(cudaMemcpy(m.elements, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
    return m;
}

int main() {
    Matrix a = upload(40, 50, 7), b = upload(50, 30, 11), c = upload(40, 30, 1);
    Matrix *d_c;
    CUDA_CHECK(cudaMalloc(&d_c, sizeof(Matrix)));
    CUDA_CHECK(cudaMemcpy(d_c, &c, sizeof(Matrix), cudaMemcpyHostToDevice));
    multiply<<<dim3(2, 3), dim3(TILE, TILE)>>>(a, b, d_c);

    Matrix back;
    CUDA_CHECK(cudaMemcpy(&back, d_c, sizeof(Matrix), cudaMemcpyDeviceToHost));
    std::vector<float> result(back.rows * back.cols);
    CUDA_CHECK(cudaMemcpy(result.data(), back.elements, result.size() * sizeof(float), cudaMemcpyDeviceToHost));
    double checksum = 0;
    for (size_t i = 0; i < result.size(); i++) checksum += result[i] * (i % 13);
    printf("%d x %d, first %.0f, last %.0f, checksum %.0f\n", back.rows, back.cols, result[0], result.back(), checksum);

    for (Matrix m : {a, b, c}) CUDA_CHECK(cudaFree(m.elements));
    CUDA_CHECK(cudaFree(d_c));
    return 0;
}
