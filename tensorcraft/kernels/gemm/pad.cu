// Copies a matrix into a larger one whose rows are whole 16-byte vectors, and fills the rest with zeros.
#include "tiles.cuh"

template <class Bits>
__global__ void pad(const Bits* __restrict__ from, Bits* __restrict__ to, int rows, int cols, int to_rows, int to_cols) {
    constexpr int COUNT = 16 / sizeof(Bits);
    const size_t first = (size_t(blockIdx.x) * blockDim.x + threadIdx.x) * COUNT;
    const size_t row = first / to_cols;
    const int col = first % to_cols;
    if (row >= to_rows) return;

    tc::Vector<Bits> vector;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) vector.at[i] = row < rows && col + i < cols ? from[row * cols + col + i] : 0;
    tc::vector_at<COUNT>(to + first) = vector;
}
