// Values with short fractions, so that every sum is exact.
__device__ unsigned small(int bits) { return (bits & 0x80e080e0) | 0x40004000; }

// launch: grid=1, block=64
__global__ void product(const int* I, int* R) {
    const int* mine = I + 16 * threadIdx.x;
    float c[4] = {0, 1, 2, 3};
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3},"
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(small(mine[0])), "r"(small(mine[1])), "r"(small(mine[2])), "r"(small(mine[3])),
          "r"(small(mine[8])), "r"(small(mine[9])));
    for (int i = 0; i < 4; ++i) R[4 * threadIdx.x + i] = c[i] * 16;
}
