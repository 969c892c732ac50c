// tolerance: 1e-15
// launch: grid=1, block=32
__global__ void angles(const float* X, double* D) {
    double x = X[threadIdx.x], *out = D + 8 * threadIdx.x;
    sincos(x * 10, out, out + 1);
    out[2] = tan(x);
    out[3] = sin(x * 1e22);  // these two reduce the angle with a carry chain
    out[4] = cos(x * 1e300);
    out[5] = atan2(x, (double)X[threadIdx.x + 32]);
    out[6] = asin(x / 4);
    out[7] = sinpi(x);
}
