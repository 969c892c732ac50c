// launch: grid=1, block=32
__global__ void squares(const int* I, int* R) {
    __shared__ __align__(16) int rows[32][12], copies[32][4];
    const int lane = threadIdx.x;
    for (int i = 0; i < 12; ++i) rows[lane][i] = I[12 * lane + i];
    __syncwarp();
    const unsigned from = __cvta_generic_to_shared(&rows[lane * 5 % 32][4]), to = __cvta_generic_to_shared(copies[lane]);
    int a, b, c, d, e, f, g;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(from) : "memory");
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(e), "=r"(f) : "r"(from) : "memory");
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(g) : "r"(d));
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :: "r"(to), "r"(c), "r"(f), "r"(g), "r"(a) : "memory");
    __syncwarp();
    const int results[8] = {a, b, e, g, copies[lane][0], copies[lane][1], copies[lane][2], copies[lane][3]};
    for (int i = 0; i < 8; ++i) R[8 * lane + i] = results[i];
}
