// Signed bytes times unsigned ones.
__device__ int small(int bits) { return bits; }

// launch: grid=1, block=64
__global__ void product(const int* I, int* R) {
    const int* mine = I + 16 * threadIdx.x;
    int c[4] = {0, 1, 2, 3};
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0, %1, %2, %3},"
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(small(mine[0])), "r"(small(mine[1])), "r"(small(mine[2])), "r"(small(mine[3])),
          "r"(small(mine[8])), "r"(small(mine[9])));
    for (int i = 0; i < 4; ++i) R[4 * threadIdx.x + i] = c[i];
}
