#include <cuda_fp8.h>
__device__ float edges[16] = {-0.f, 448.f, 464.f, -465.f, 57344.f, 61440.f, 0x1p-9f, 0x1p-10f, 0x1.8p-9f, -0x1p-17f,
                              0x1.8p-16f, 1.0625f, 1.1875f, 1.125f, -INFINITY, INFINITY};

// launch: grid=1, block=64
__global__ void encode(const float* X, int* R) {
    const int t = threadIdx.x;
    const float x = t < 16 ? edges[t] : ldexpf(X[t], t / 2 - 20);
    const __half2 halves = __floats2half2_rn(x, X[t]);
    R[t] = __nv_cvt_float2_to_fp8x2(make_float2(x, X[t]), __NV_SATFINITE, __NV_E4M3);
    R[t + 64] = __nv_fp8x4_e5m2(make_float4(x, -x, X[t], 3 * x)).__x;
    R[t + 128] = __nv_fp8x2_e4m3(halves).__x | __nv_fp8x2_e5m2(halves).__x << 16;
    R[t + 192] = __nv_fp8_e4m3(double(x)).__x;
}
