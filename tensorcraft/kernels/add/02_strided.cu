// z = x + y, on a grid that fits the GPU instead of the data. The whole grid steps through the arrays together,
// so that neighbouring threads always touch neighbouring elements.

// launch: grid=8 * SMS, block=256
extern "C" __global__ void add(const float* x, const float* y, float* z, int n) {
    // BEGIN SOLUTION: loop over this thread's share of the elements
    const int threads_in_grid = gridDim.x * blockDim.x;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += threads_in_grid) {
        z[i] = x[i] + y[i];
    }
    // END SOLUTION
}
