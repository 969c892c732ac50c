struct U128 { uint64_t low, high; };

__device__ U128 operator-(U128 a, U128 b) {
    asm("sub.cc.u64 %0, %0, %2; subc.u64 %1, %1, %3;" : "+l"(a.low), "+l"(a.high) : "l"(b.low), "l"(b.high));
    return a;
}

__device__ U128 multiply_add(uint64_t x, uint64_t y, U128 sum) {
    asm("mad.lo.cc.u64 %0, %2, %3, %0; madc.hi.u64 %1, %2, %3, %1;" : "+l"(sum.low), "+l"(sum.high) : "l"(x), "l"(y));
    return sum;
}

// launch: grid=1, block=64
__global__ void chains(const int* I, int* R) {
    const U128* in = reinterpret_cast<const U128*>(I) + 3 * threadIdx.x;
    U128 total = in[0];
    for (int k = 0; k <= threadIdx.x % 3; k++) total = multiply_add(in[1].low, in[1].high, total) - in[2];
    reinterpret_cast<U128*>(R)[threadIdx.x] = total;
}
