#include <cuda_fp16.h>
__device__ unsigned edges[4] = {0x80000000, 0x00008000, 0x7c007fff, 0x83ff0001};

__device__ int bits(half h) { return __hisnan(h) ? 0x7fff : __half_as_ushort(h); }
__device__ half2 pair(unsigned u) { return half2(__ushort_as_half(u), __ushort_as_half(u >> 16)); }

// launch: grid=1, block=20
__global__ void pairs(const int* I, int* R) {
    const int t = threadIdx.x;
    const half2 a = pair(t < 8 ? edges[t % 4] : I[t]), b = pair(t < 4 ? edges[t ^ 1] : I[t + 20]), c = pair(I[t + 40]);
    const half2 results[] = {__hadd2_rn(a, b), __hsub2_rn(a, b), __hmul2_rn(a, b), __hfma2(a, b, c),
                             __hfma2_sat(a, b, c), __hfma2_relu(a, b, c), __hmin2(a, b), __hmax2(a, b),
                             __hmax2_nan(a, b), __hneg2(__habs2(a)), __hltu2(a, b), __hge2(a, b)};
    for (int k = 0; k < 12; ++k) R[12 * t + k] = bits(results[k].x) | bits(results[k].y) << 16;
}
