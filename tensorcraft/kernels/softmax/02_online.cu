// Softmax in two passes. The sum is kept relative to the largest value so far, and is rescaled whenever that grows, so
// the maximum needs no pass of its own.
#include "block_reduce.cuh"
constexpr int THREADS = 256;

struct Running {
    float top, sum;  // the sum of exp(x - top)
};

__device__ Running merge(Running a, Running b) {
    // BEGIN SOLUTION: bring both sums to the larger top, and add them
    a = {fmaxf(a.top, b.top), a.sum * expf(a.top - fmaxf(a.top, b.top))};
    a.sum += b.sum * expf(b.top - a.top);
    // END SOLUTION
    return a;
}

// launch: grid=rows, block=THREADS
extern "C" __global__ void softmax(const float* x, float* y, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    y += size_t(blockIdx.x) * cols;

    // BEGIN SOLUTION: merge this thread's values, then the block's, and store the row
    Running running = {-FLT_MAX, 0.0f};  // with -INFINITY, a masked value would give exp(NaN)
    for (int col = threadIdx.x; col < cols; col += THREADS) running = merge(running, {x[col], 1.0f});
    running = block_reduce(running, merge);

    for (int col = threadIdx.x; col < cols; col += THREADS) y[col] = expf(x[col] - running.top) / running.sum;
    // END SOLUTION
}
