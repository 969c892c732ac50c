// launch: grid=1, block=16
__global__ void exact(const float* X, int* R) {
    const int t = threadIdx.x;
    const float x = t < 6 ? t - 2.5f : __fmul_rn(X[t], 100), y = X[t + 16];
    int exponent, quotient;
    float whole;
    const float results[] = {roundf(x), rintf(x), truncf(x), ceilf(x), fmodf(x, y), remainderf(x, y),
                             frexpf(x, &exponent), modff(x, &whole), ldexpf(y, -135), nextafterf(x, y),
                             copysignf(x, y), fdimf(x, y), remquof(x, y, &quotient), logbf(y)};
    for (int k = 0; k < 14; k++) R[16 * k + t] = __float_as_int(results[k]);
    R[224 + t] = exponent + 100 * (quotient % 8) + 1000 * (int)whole;
    R[240 + t] = lroundf(x) + 1000 * ilogbf(y);
}
