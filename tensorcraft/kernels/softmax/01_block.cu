// Softmax, with a block for each row and three passes over it. Subtracting the row's maximum changes nothing in exact
// arithmetic, and keeps every exponential at or below 1.
#include "block_reduce.cuh"
constexpr int THREADS = 256;

// launch: grid=rows, block=THREADS
extern "C" __global__ void softmax(const float* x, float* y, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    y += size_t(blockIdx.x) * cols;

    // BEGIN SOLUTION: find the maximum, sum the exponentials, and store them divided by the sum
    float top = -INFINITY;
    for (int col = threadIdx.x; col < cols; col += THREADS) top = fmaxf(top, x[col]);
    top = block_max(top);

    float sum = 0.0f;
    for (int col = threadIdx.x; col < cols; col += THREADS) sum += expf(x[col] - top);
    sum = block_sum(sum);

    for (int col = threadIdx.x; col < cols; col += THREADS) y[col] = expf(x[col] - top) / sum;
    // END SOLUTION
}
