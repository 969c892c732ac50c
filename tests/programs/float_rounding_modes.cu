#define MODES(op, ...) op##_rn(__VA_ARGS__), op##_rz(__VA_ARGS__), op##_rd(__VA_ARGS__), op##_ru(__VA_ARGS__)
__constant__ float scales[8] = {1, 1e-30f, 1e30f, 1e-40f, 1e38f, -1, 3, 1e-8f};

// launch: grid=1, block=10
__global__ void modes(const float* X, int* R) {
    const int t = threadIdx.x;
    const float a = X[t], b = t == 9 ? -a : __fmul_rn(X[t + 10], scales[t % 8]), c = X[t + 20];
    const float results[] = {MODES(__fadd, a, b), MODES(__fmul, b, b), MODES(__fdiv, a, b),
                             MODES(__fmaf, a, b, c), MODES(__fsqrt, fabsf(b)), MODES(__frcp, b)};
    for (int k = 0; k < 24; ++k) R[24 * t + k] = __float_as_int(results[k]);
}
