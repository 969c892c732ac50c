// tolerance: 3e-6
// launch: grid=1, block=32
__global__ void fast(const float* X, float* F) {
    const int t = threadIdx.x;
    const float x = X[t], unit = __saturatef(fabsf(x) / 4);
    F[t] = __expf(x);
    F[t + 32] = __logf(3 + unit);
    F[t + 64] = __sinf(0.6f + unit);
    F[t + 96] = __cosf(unit);
    F[t + 128] = __powf(2.5f + unit, 1.5f);
    F[t + 160] = __fdividef(x, 1 + unit);
    F[t + 192] = __exp10f(unit);
    F[t + 224] = __frsqrt_rn(unit + 0.125f);
}
