#include <cuda_bf16.h>
using bf16 = __nv_bfloat16;
__device__ float edges[12] = {-0.f, FLT_MAX, -FLT_MAX, 0x1.01p0f, 0x1.03p0f, -0x1.0101p0f, 0x1p-134f, 0x1.8p-133f,
                              70000.f, -2.5f, INFINITY, NAN};

__device__ int bits(bf16 h) { return __hisnan(h) ? -1 : __bfloat16_as_ushort(h); }

// launch: grid=1, block=20
__global__ void convert(const float* X, const int* I, int* R) {
    const int t = threadIdx.x, i = t ? I[t] : 0x40400001;
    const float x = t < 12 ? edges[t] : X[t];
    const bf16 h = __float2bfloat16(x);
    const int results[] = {bits(h), bits(__float2bfloat16_rz(x)), bits(__float2bfloat16_rd(x)),
                           bits(__float2bfloat16_ru(x)), bits(__double2bfloat16(x * (1 + 0x1p-40))),
                           bits(__int2bfloat16_rn(i)), bits(__ull2bfloat16_ru(i)), bits(hceil(h)),
                           bits(__floats2bfloat162_rn(1, x).y), __bfloat162int_rn(h), __bfloat162short_rd(h)};
    for (int k = 0; k < 11; ++k) R[20 * k + t] = results[k];
}
