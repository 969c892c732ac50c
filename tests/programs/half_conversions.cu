#include <cuda_fp16.h>
__device__ float edges[16] = {0.f, -0.f, 65504.f, 65519.99f, 65520.f, -1e9f, 0x1p-24f, 0x1p-25f, -0x1.8p-24f,
                              0x1.002p0f, 0x1.006p0f, 0x1.ffcp-15f, 2.5f, -300.5f, INFINITY, NAN};

__device__ int bits(__half h) { return __hisnan(h) ? -1 : __half_as_ushort(h); }

// launch: grid=1, block=16
__global__ void convert(const int* I, int* R) {
    const float x = edges[threadIdx.x];
    const __half h = __float2half(x);
    const int i = I[threadIdx.x] >> 14;
    const int results[] = {bits(h), bits(__float2half_rz(x)), bits(__float2half_rd(x)), bits(__float2half_ru(x)),
                           bits(__double2half(x * (1 + 0x1p-40))), bits(__int2half_rn(i)), bits(__int2half_rz(i)),
                           bits(__ll2half_rd(i)), bits(hrint(h)), bits(hfloor(h)), __half2int_rn(h),
                           __half2short_rz(h), __half2ushort_ru(h), __half2char_rz(h), int(__half2ll_rd(h) >> 32)};
    for (int k = 0; k < 15; ++k) R[16 * k + threadIdx.x] = results[k];
}
