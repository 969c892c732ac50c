// FP16 GEMM on the tensor cores of any GPU from Volta on. Tiles reach shared memory two steps ahead of their use,
// and each warp multiplies a 64 x 64 part of C with WMMA. Rows of A and B are padded with zeros to 16 bytes.
#include <cuda_fp16.h>
#include <mma.h>

#include "async_copy.cuh"
#include "epilogue.cuh"
#include "tiles.cuh"

using namespace tc;
namespace wmma = nvcuda::wmma;

constexpr int BK = 32, STAGES = 3, WARP_TILE = 64, FRAGMENTS = WARP_TILE / 16;
constexpr int PAD = 8;  // shifts each row by four banks, so that fragment loads do not conflict

template <int BM_, int BN_>
struct Tiling {
    static constexpr int BM = BM_, BN = BN_;
    static constexpr int THREADS = 32 * (BM / WARP_TILE) * (BN / WARP_TILE);
    struct Stage {
        half a[BM][BK + PAD];
        half b[BK][BN + PAD];
    };
    static constexpr int SHARED_BYTES = STAGES * sizeof(Stage);
};

template <int THREADS, int ROWS, int PITCH>
__device__ void copy_tile(half (&tile)[ROWS][PITCH], const half* matrix, int row, int col, int rows, int cols) {
    constexpr int PER_ROW = (PITCH - PAD) / 8;
    const size_t pitch = cdiv(cols, 8) * 8;
#pragma unroll
    for (int first = 0; first < ROWS * PER_ROW; first += THREADS) {
        const int m = (first + threadIdx.x) / PER_ROW;
        const int n = (first + threadIdx.x) % PER_ROW * 8;
        const bool inside = row + m < rows && col + n < cols;
        copy_async(&tile[m][n], inside ? matrix + (row + m) * pitch + col + n : matrix, inside);
    }
}

template <class T, Finish FINISH>
__global__ void __launch_bounds__(T::THREADS)
gemm(const half* A, const half* B, half* out, const half* c, const half* bias, float alpha, float beta, int M, int N, int K) {
    extern __shared__ __align__(128) unsigned char memory[];
    auto* stages = reinterpret_cast<typename T::Stage*>(memory);
    const Tile tile = tile_in_bands<8>(blockIdx.x, cdiv(M, T::BM), cdiv(N, T::BN));
    const int block_row = tile.row * T::BM, block_col = tile.col * T::BN;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int warp_m = warp / (T::BN / WARP_TILE) * WARP_TILE, warp_n = warp % (T::BN / WARP_TILE) * WARP_TILE;

    auto request = [&](int step) {
        if (step * BK < K) {
            copy_tile<T::THREADS>(stages[step % STAGES].a, A, block_row, step * BK, M, K);
            copy_tile<T::THREADS>(stages[step % STAGES].b, B, step * BK, block_col, K, N);
        }
        commit_copies();
    };

    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[FRAGMENTS][FRAGMENTS];
#pragma unroll
    for (int i = 0; i < FRAGMENTS * FRAGMENTS; ++i) wmma::fill_fragment(sums[i / FRAGMENTS][i % FRAGMENTS], 0.0f);

    for (int step = 0; step < STAGES - 1; ++step) request(step);
    for (int step = 0; step * BK < K; ++step) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();  // this step's tiles are complete, and the last step's are free
        request(step + STAGES - 1);
        const auto& stage = stages[step % STAGES];
#pragma unroll
        for (int k = 0; k < BK; k += 16) {
            wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a[FRAGMENTS];
            wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
#pragma unroll
            for (int i = 0; i < FRAGMENTS; ++i) wmma::load_matrix_sync(a[i], &stage.a[warp_m + 16 * i][k], BK + PAD);
#pragma unroll
            for (int j = 0; j < FRAGMENTS; ++j) {
                wmma::load_matrix_sync(b, &stage.b[k][warp_n + 16 * j], T::BN + PAD);
#pragma unroll
                for (int i = 0; i < FRAGMENTS; ++i) wmma::mma_sync(sums[i][j], a[i], b, sums[i][j]);
            }
        }
    }
    __syncthreads();

    // A fragment's layout is hidden, so the sums pass through shared memory to learn their places.
    auto& strip = reinterpret_cast<float(*)[16][WARP_TILE + 4]>(memory)[warp];
    const Epilogue<half, FINISH> finish{c, bias, alpha, beta, M, N};
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) {
#pragma unroll
        for (int j = 0; j < FRAGMENTS; ++j) {
            wmma::store_matrix_sync(&strip[0][16 * j], sums[i][j], WARP_TILE + 4, wmma::mem_row_major);
        }
        __syncwarp();
        for (int element = lane; element < 16 * WARP_TILE; element += 32) {
            const int m = element / WARP_TILE, n = element % WARP_TILE;
            const int row = block_row + warp_m + 16 * i + m, col = block_col + warp_n + n;
            if (row < M && col < N) out[size_t(row) * N + col] = finish(strip[m][n], row, col);
        }
        __syncwarp();
    }
}
