// C = A B, with two sets of tiles. The next tiles travel from global memory while the block multiplies the
// present ones, and land in the other set, so one barrier a tile is enough. N and K are multiples of 4.
constexpr int BM = 128, BN = 128, BK = 8;
constexpr int TM = 8, TN = 8;
constexpr int ACROSS = BN / TN, THREADS = ACROSS * (BM / TM);

__device__ float4& four(float& first) { return reinterpret_cast<float4&>(first); }
__device__ const float4& four(const float& first) { return reinterpret_cast<const float4&>(first); }

// launch: grid=(cdiv(N, BN), cdiv(M, BM)), block=THREADS
extern "C" __global__ void __launch_bounds__(THREADS, 2)
gemm(const float* A, const float* B, float* C, int M, int N, int K) {
    __shared__ __align__(16) float a_tiles[2][BK][BM + 4];
    __shared__ __align__(16) float b_tiles[2][BK][BN];

    const int block_row = blockIdx.y * BM;
    const int block_col = blockIdx.x * BN;
    const int patch_m = threadIdx.x / ACROSS * 4;
    const int patch_n = threadIdx.x % ACROSS * 4;
    __align__(16) float sums[TM][TN] = {};
    float4 from_a, from_b;

    // BEGIN SOLUTION: from your last stage, the four floats of each tile that this thread copies
    const int a_m = threadIdx.x / (BK / 4);
    const int a_k = threadIdx.x % (BK / 4) * 4;
    const int b_k = threadIdx.x / (BN / 4);
    const int b_n = threadIdx.x % (BN / 4) * 4;
    // END SOLUTION

    auto fetch = [&](int tile_k) {
        from_a = from_b = float4{};
        // BEGIN SOLUTION: from your last stage, load from_a and from_b if they lie inside A and B
        if (block_row + a_m < M && tile_k + a_k < K) from_a = four(A[(block_row + a_m) * K + tile_k + a_k]);
        if (tile_k + b_k < K && block_col + b_n < N) from_b = four(B[(tile_k + b_k) * N + block_col + b_n]);
        // END SOLUTION
    };
    auto stash = [&](int set) {
        // BEGIN SOLUTION: store from_a and from_b in a_tiles[set] and b_tiles[set]
        a_tiles[set][a_k + 0][a_m] = from_a.x;
        a_tiles[set][a_k + 1][a_m] = from_a.y;
        a_tiles[set][a_k + 2][a_m] = from_a.z;
        a_tiles[set][a_k + 3][a_m] = from_a.w;
        four(b_tiles[set][b_k][b_n]) = from_b;
        // END SOLUTION
    };
    auto multiply = [&](int set) {
        #pragma unroll
        for (int k = 0; k < BK; ++k) {
            // BEGIN SOLUTION: add the outer product for this k, from a_tiles[set] and b_tiles[set]
            __align__(16) float a[TM], b[TN];
            four(a[0]) = four(a_tiles[set][k][patch_m]);
            four(a[4]) = four(a_tiles[set][k][patch_m + BM / 2]);
            four(b[0]) = four(b_tiles[set][k][patch_n]);
            four(b[4]) = four(b_tiles[set][k][patch_n + BN / 2]);
            for (int i = 0; i < TM; ++i) {
                for (int j = 0; j < TN; ++j) sums[i][j] += a[i] * b[j];
            }
            // END SOLUTION
        }
    };

    // BEGIN SOLUTION: walk along K with fetch, stash, multiply and one barrier for each tile
    fetch(0);
    stash(0);
    __syncthreads();
    for (int tile_k = 0, set = 0; tile_k < K; tile_k += BK, set ^= 1) {
        fetch(tile_k + BK);
        multiply(set);
        stash(set ^ 1);   // last read before the previous barrier, so it is free
        __syncthreads();  // the other set is complete, and this one is free
    }
    // END SOLUTION

    for (int i = 0; i < TM; ++i) {
        for (int j = 0; j < TN; j += 4) {
            const int row = block_row + patch_m + i / 4 * (BM / 2) + i % 4;
            const int col = block_col + patch_n + j / 4 * (BN / 2);
            if (row < M && col < N) four(C[row * N + col]) = four(sums[i][j]);
        }
    }
}
