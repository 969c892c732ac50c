// y[row][col] = x[row][col] + b[col], on a two-dimensional grid. The threads of a warp lie along a row, where
// their elements are neighbours in memory.

// BEGIN SOLUTION: a launch comment whose grid covers all rows and cols
// launch: grid=(cdiv(cols, 32), cdiv(rows, 8)), block=(32, 8)
// END SOLUTION
extern "C" __global__ void bias(const float* x, const float* b, float* y, int rows, int cols) {
    // BEGIN SOLUTION: find this thread's row and column, and add the bias
    const int col = blockIdx.x * blockDim.x + threadIdx.x;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && col < cols) y[row * cols + col] = x[row * cols + col] + b[col];
    // END SOLUTION
}
