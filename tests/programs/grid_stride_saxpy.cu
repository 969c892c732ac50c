// launch: grid=2, block=48
__global__ void saxpy(const float* X, const int* I, float* F, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < 256; i += gridDim.x * blockDim.x) {
        F[i] = 2.5f * X[n - 1 - i] + I[i];
    }
}
