// Half-precision sums, compared as bits.
__device__ unsigned small(int bits) { return (bits & 0x86008600) | 0x40004000; }

// launch: grid=1, block=64
__global__ void product(const int* I, int* R) {
    const int* mine = I + 16 * threadIdx.x;
    int c[2] = {0x3c004000, 0x44004200};
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1},"
        "{%2, %3}, {%4}, {%0, %1};"
        : "+r"(c[0]), "+r"(c[1])
        : "r"(small(mine[0])), "r"(small(mine[1])),
          "r"(small(mine[8])));
    for (int i = 0; i < 2; ++i) R[4 * threadIdx.x + i] = c[i];
}
