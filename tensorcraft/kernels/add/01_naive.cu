// z = x + y, with one thread for each element.

// launch: grid=cdiv(n, 256), block=256
extern "C" __global__ void add(const float* x, const float* y, float* z, int n) {
    // BEGIN SOLUTION: find this thread's element, and add it if it exists
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) z[i] = x[i] + y[i];
    // END SOLUTION
}
