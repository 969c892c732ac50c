// launch: grid=1, block=32
__global__ void angles(const float* X, float* F) {
    float x = X[threadIdx.x], *out = F + 8 * threadIdx.x;
    sincosf(x * 10, out, out + 1);
    out[2] = tanf(x);
    out[3] = sinf(x * 1e20f);  // takes the slow reduction
    out[4] = cospif(x);
    out[5] = atan2f(x, X[threadIdx.x + 32]);
    out[6] = asinf(x / 4);
    out[7] = acosf(x / 4);
}
