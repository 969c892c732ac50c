__device__ unsigned edges[16] = {0x7fffffff, 0x7f800000, 0xff800000, 0x80000000, 0x00000001, 0x80000001,
                                 0x3f000000, 0x3fc00000, 0xc0200000, 0x4f000000, 0xcf000001, 0x4f800000,
                                 0x5f000000, 0x5f800000, 0xbf7fffff, 0x4effffff};

__device__ int folded(unsigned long long v) { return v * 3 + (v >> 32); }

// launch: grid=1, block=16
__global__ void convert(int* R) {
    const float x = __uint_as_float(edges[threadIdx.x]);
    const double d = x;
    const long long results[] = {
        __float2int_rn(x), __float2int_rz(x), __float2int_rd(x), __float2int_ru(x), __float2uint_rn(x),
        __float2uint_ru(x), __float2ll_rn(x), __float2ll_rd(x), __float2ull_rz(x), __double2int_rn(d),
        __double2int_rd(d), __double2uint_rz(d), __double2ll_ru(d), __double2ull_rn(d)};
    for (int k = 0; k < 14; k++) R[16 * k + threadIdx.x] = folded(results[k]);
}
