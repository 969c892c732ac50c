#include <cuda_fp8.h>

template <__nv_fp8_interpretation_t Format> __device__ unsigned widened(unsigned char code) {
    const __half h = __nv_cvt_fp8_to_halfraw(code, Format);
    return __hisnan(h) ? 0x7fff : __half_as_ushort(h);
}

// launch: grid=1, block=256
__global__ void every_code(int* R) {
    R[threadIdx.x] = widened<__NV_E4M3>(threadIdx.x) << 16 | widened<__NV_E5M2>(threadIdx.x);
}
