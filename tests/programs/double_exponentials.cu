// tolerance: 2e-15
// launch: grid=1, block=16
__global__ void library(const float* X, double* D) {
    const double x = X[threadIdx.x] * 2.7, a = fabs(x);
    const double results[] = {exp(x), exp2(x), exp10(x), expm1(x), log(a), log2(a), log10(a), log1p(a),
                              pow(a, x), cbrt(x), rsqrt(a), hypot(x, 2.0), sinh(x), cosh(x), tanh(x), asinh(x)};
    for (int k = 0; k < 16; ++k) D[16 * k + threadIdx.x] = results[k];
}
