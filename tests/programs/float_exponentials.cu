// tolerance: 2e-6
// launch: grid=1, block=16
__global__ void library(const float* X, float* F) {
    const float x = 3 * X[threadIdx.x], a = fabsf(x);
    const float results[] = {expf(x), exp2f(x), exp10f(x), expm1f(x), logf(a), log2f(a + 2), log10f(a), log1pf(a),
                             powf(a, x), cbrtf(x), rcbrtf(x), hypotf(x, 2), sinhf(x), coshf(x), tanhf(x), asinhf(x)};
    for (int k = 0; k < 16; ++k) F[16 * k + threadIdx.x] = results[k];
}
