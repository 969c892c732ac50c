// Doubles.
__device__ double small(int bits) { return bits % 100; }

// launch: grid=1, block=64
__global__ void product(const int* I, int* R) {
    const int* mine = I + 16 * threadIdx.x;
    double c[2] = {0, 1};
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1},"
        "{%2}, {%3}, {%0, %1};"
        : "+d"(c[0]), "+d"(c[1])
        : "d"(small(mine[0])),
          "d"(small(mine[8])));
    for (int i = 0; i < 2; ++i) R[4 * threadIdx.x + i] = c[i] * 16;
}
