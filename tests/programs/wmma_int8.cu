#include <mma.h>
using namespace nvcuda::wmma;

// launch: grid=1, block=32
__global__ void product(const int* I, int* R) {
    __shared__ __align__(32) signed char a[32 * 32], b[32 * 32];
    __shared__ __align__(32) int c[32 * 32];
    for (int i = threadIdx.x; i < 1024; i += 32) {
        a[i] = float(I[i] % 5), b[i] = float(I[1024 + i] % 7), c[i] = float(i % 11);
    }
    __syncwarp();
    fragment<matrix_a, 32, 8, 16, signed char, row_major> left;
    fragment<matrix_b, 32, 8, 16, signed char, row_major> right;
    fragment<accumulator, 32, 8, 16, int> sums;
    load_matrix_sync(left, a, 32);
    load_matrix_sync(right, b, 32);
    load_matrix_sync(sums, c, 32, mem_row_major);
    mma_sync(sums, left, right, sums);
    for (int i = 0; i < sums.num_elements; ++i) sums.x[i] += sums.x[i];
    __syncwarp();
    store_matrix_sync(c, sums, 8, mem_row_major);
    __syncwarp();
    for (int i = threadIdx.x; i < 256; i += 32) R[i] = float(c[i]);
}
