// tolerance: 0
#define MODES(op, ...) op##_rn(__VA_ARGS__), op##_rz(__VA_ARGS__), op##_rd(__VA_ARGS__), op##_ru(__VA_ARGS__)

// launch: grid=1, block=10
__global__ void modes(const float* X, double* D) {
    const int t = threadIdx.x;
    const double a = __ddiv_rn(X[t], 3), b = __ddiv_rn(X[t + 10], t % 2 ? 7 : 1e30), c = -__dmul_rn(a, b);
    const double results[] = {MODES(__dadd, a, b), MODES(__dmul, a, b), MODES(__ddiv, a, b),
                              MODES(__fma, a, b, c), MODES(__dsqrt, fabs(b)), MODES(__drcp, b)};
    for (int k = 0; k < 24; ++k) D[24 * t + k] = results[k];
}
