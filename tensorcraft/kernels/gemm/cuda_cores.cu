// GEMM in FP32 arithmetic: the double-buffered stage made general, with three more ideas. A warp's patches form a
// compact tile, so its reads of shared memory overlap. The values for the next k are read while those for this k
// are multiplied, across the barrier too. And the main loop has no guards: rows and columns past the edge repeat
// the last ones and are never stored, and the ragged part of K comes first.
// Rows of A and B are padded with zeros to 16 bytes.
#include <cuda_fp16.h>

#include "epilogue.cuh"
#include "tiles.cuh"

using namespace tc;

template <int BM_, int BN_, int BK_, int TM_, int TN_, int BLOCKS_PER_SM_, int LANES_DOWN_ = 4>
struct Tiling {
    static constexpr int BM = BM_, BN = BN_, BK = BK_, TM = TM_, TN = TN_, BLOCKS_PER_SM = BLOCKS_PER_SM_;
    static constexpr int LANES_DOWN = LANES_DOWN_, LANES_ACROSS = 32 / LANES_DOWN;
    static constexpr int WM = LANES_DOWN * TM, WN = LANES_ACROSS * TN;
    static constexpr int THREADS = (BM / TM) * (BN / TN);
    struct Stage {
        float a[BK][BM + 4];  // transposed
        float b[BK][BN];
    };
    static constexpr int SHARED_BYTES = 2 * sizeof(Stage);
};

template <class T, Finish FINISH, class Element>
__global__ void __launch_bounds__(T::THREADS, T::BLOCKS_PER_SM)
gemm(const Element* __restrict__ A, const Element* __restrict__ B, Element* out, const Element* c, const Element* bias,
     float alpha, float beta, int M, int N, int K) {
    constexpr int BM = T::BM, BN = T::BN, BK = T::BK, TM = T::TM, TN = T::TN;
    constexpr int A_ROWS_AT_ONCE = T::THREADS / (BK / 4), A_COPIES = BM / A_ROWS_AT_ONCE;
    constexpr int B_ROWS_AT_ONCE = T::THREADS / (BN / 4), B_COPIES = BK / B_ROWS_AT_ONCE;
    constexpr int PER_VECTOR = 16 / sizeof(Element);
    static_assert(A_COPIES * A_ROWS_AT_ONCE == BM && B_COPIES * B_ROWS_AT_ONCE == BK && BK % 2 == 0);

    extern __shared__ __align__(16) unsigned char memory[];
    auto* stages = reinterpret_cast<typename T::Stage*>(memory);
    const Tile tile = tile_in_bands<8>(blockIdx.x, cdiv(M, BM), cdiv(N, BN));
    const int block_row = tile.row * BM, block_col = tile.col * BN;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    // Lanes pair up both down and across, which lets shared memory serve 16-byte reads in half the passes.
    const int lane_m = lane / (2 * T::LANES_ACROSS) * 2 + lane % 2, lane_n = lane / 2 % T::LANES_ACROSS;
    const int patch_m = warp / (BN / T::WN) * T::WM + lane_m * 4;
    const int patch_n = warp % (BN / T::WN) * T::WN + lane_n * 4;

    const int a_pitch = cdiv(K, PER_VECTOR) * PER_VECTOR, b_pitch = cdiv(N, PER_VECTOR) * PER_VECTOR;
    const int steps = cdiv(a_pitch, BK), first_k = a_pitch - steps * BK;  // zero or less
    const int a_m = threadIdx.x / (BK / 4), a_k = threadIdx.x % (BK / 4) * 4;
    const int b_k = threadIdx.x / (BN / 4), b_n = threadIdx.x % (BN / 4) * 4;
    const Element* a_from[A_COPIES];
#pragma unroll
    for (int i = 0; i < A_COPIES; ++i) {
        a_from[i] = A + int64_t(min(block_row + a_m + i * A_ROWS_AT_ONCE, M - 1)) * a_pitch + first_k + a_k;
    }
    const Element* b_from = B + int64_t(first_k + b_k) * b_pitch + min(block_col + b_n, b_pitch - 4);

    Vector<Element, 4> from_a[A_COPIES] = {}, from_b[B_COPIES] = {};
    auto fetch = [&](bool is_first) {
#pragma unroll
        for (int i = 0; i < A_COPIES; ++i) {
            if (!is_first || first_k + a_k >= 0) from_a[i] = vector_at<4>(a_from[i]);
            a_from[i] += BK;
        }
#pragma unroll
        for (int i = 0; i < B_COPIES; ++i) {
            const int k = i * B_ROWS_AT_ONCE;
            if (!is_first || first_k + b_k + k >= 0) from_b[i] = vector_at<4>(b_from + int64_t(k) * b_pitch);
        }
        b_from += int64_t(BK) * b_pitch;
    };
    auto stash = [&](typename T::Stage& stage) {
#pragma unroll
        for (int i = 0; i < A_COPIES * 4; ++i) stage.a[a_k + i % 4][a_m + i / 4 * A_ROWS_AT_ONCE] = from_a[i / 4].at[i % 4];
#pragma unroll
        for (int i = 0; i < B_COPIES; ++i) {
            const Element* four = from_b[i].at;
            vector_at<4>(&stage.b[b_k + i * B_ROWS_AT_ONCE][b_n]) = {four[0], four[1], four[2], four[3]};
        }
    };

    Vector<float> a[2][TM / 4], b[2][TN / 4];
    auto read = [&](const typename T::Stage& stage, int k) {
#pragma unroll
        for (int i = 0; i < TM / 4; ++i) a[k % 2][i] = vector_at<4>(&stage.a[k][patch_m + i * 4 * T::LANES_DOWN]);
#pragma unroll
        for (int j = 0; j < TN / 4; ++j) b[k % 2][j] = vector_at<4>(&stage.b[k][patch_n + j * 4 * T::LANES_ACROSS]);
    };

    float sums[TM][TN] = {};
    fetch(true);
    stash(stages[0]);
    __syncthreads();
    read(stages[0], 0);
    for (int step = 0; step < steps; ++step) {
        if (step + 1 < steps) fetch(false);
#pragma unroll
        for (int k = 0; k < BK; ++k) {
            if (k + 1 < BK) {
                read(stages[step % 2], k + 1);
            } else {
                stash(stages[step % 2 ^ 1]);
                __syncthreads();
                read(stages[step % 2 ^ 1], 0);
            }
#pragma unroll
            for (int i = 0; i < TM; ++i) {
#pragma unroll
                for (int turn = 0; turn < TN; ++turn) {
                    const int j = i % 2 ? TN - 1 - turn : turn;  // snaking reuses an operand at each turn
                    sums[i][j] += a[k % 2][i / 4].at[i % 4] * b[k % 2][j / 4].at[j % 4];
                }
            }
        }
    }

    const Epilogue<Element, FINISH> finish{c, bias, alpha, beta, M, N};
    const bool aligned = N % 4 == 0 && reinterpret_cast<uintptr_t>(out) % (4 * sizeof(Element)) == 0;
#pragma unroll
    for (int i = 0; i < TM; ++i) {
#pragma unroll
        for (int j = 0; j < TN; j += 4) {
            const int row = block_row + patch_m + i / 4 * 4 * T::LANES_DOWN + i % 4;
            const int col = block_col + patch_n + j * T::LANES_ACROSS;
            if (row >= M || col >= N) continue;
            Element* to = out + size_t(row) * N + col;
            Vector<Element, 4> four;
#pragma unroll
            for (int n = 0; n < 4; ++n) four.at[n] = finish(sums[i][j + n], row, col + n);
            if (aligned) vector_at<4>(to) = four;
#pragma unroll
            for (int n = 0; n < 4; ++n) {
                if (!aligned && col + n < N) to[n] = four.at[n];
            }
        }
    }
}
