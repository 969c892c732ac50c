#include <cuda_bf16.h>

union Word {
    int whole;
    __nv_bfloat162_raw pair;
};

// launch: grid=1, block=32
__global__ void pairs(const float* X, int* R) {
    const auto load = [&](int row) { return __float22bfloat162_rn(((const float2*)X)[32 * row + threadIdx.x]); };
    const __nv_bfloat162 a = load(0), b = load(1), c = load(2), tiny = __float2bfloat162_rn(1e-38f);
    const __nv_bfloat162 results[] = {__hadd2_rn(a, b), __hmul2_rn(a, tiny), __hfma2(a, b, c), __hfma2(a, b, tiny),
                                      __hfma2_relu(a, b, c), __hmin2(a, b), __hgt2(a, b), __hsub2_sat(a, b)};
    for (int k = 0; k < 8; ++k) {
        Word word;
        word.pair = results[k];
        R[32 * k + threadIdx.x] = word.whole;
    }
}
