#include <cuda_bf16.h>
#include <cuda_fp16.h>
// Small whole numbers add up exactly in any order.
// launch: grid=2, block=128
__global__ void accumulate(const int* I, float* F, double* D, int* R) {
    const int slot = threadIdx.x % 16, v = I[blockIdx.x * 128 + threadIdx.x] & 7;
    atomicAdd(F + slot, 0.25f * v);
    atomicAdd(D + slot, 0x1p40 + v);
    atomicAdd(reinterpret_cast<__half*>(R) + slot, __int2half_rn(v));
    atomicAdd(reinterpret_cast<__half2*>(R + 16) + slot, __floats2half2_rn(v, -2 * v));
    atomicAdd(reinterpret_cast<__nv_bfloat16*>(R + 32) + slot, __int2bfloat16_rn(v));
    atomicAdd(reinterpret_cast<__nv_bfloat162*>(R + 48) + slot, __floats2bfloat162_rn(-v, v));
}
