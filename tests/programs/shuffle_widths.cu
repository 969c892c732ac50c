#define FULL 0xffffffffu
// launch: grid=1, block=64
__global__ void shuffles(const int* I, const float* X, int* R, double* D) {
    int t = threadIdx.x, v = I[t];
    R[t] = __shfl_sync(FULL, v, t * 7, 16);
    R[t + 64] = __shfl_up_sync(FULL, v, 3, 8);
    R[t + 128] = __shfl_down_sync(FULL, v, 5, 16);
    R[t + 192] = __shfl_xor_sync(FULL, v, 9, 8);
    D[t] = __shfl_xor_sync(FULL, X[t] / 3.0, 21);
    D[t + 64] = __shfl_down_sync(FULL, v * 1000003LL, 1);
}
