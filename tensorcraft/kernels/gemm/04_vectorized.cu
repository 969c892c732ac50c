// C = A B, moving 16 bytes with each instruction. The same data takes a quarter of the loads, and A's tile is
// kept transposed so that a thread's values of A are neighbours too. N and K are multiples of 4.
constexpr int BM = 128, BN = 128, BK = 8;
constexpr int TM = 8, TN = 8;
constexpr int ACROSS = BN / TN, THREADS = ACROSS * (BM / TM);

// The four floats that start at `first`, whose address must be a multiple of 16.
__device__ float4& four(float& first) { return reinterpret_cast<float4&>(first); }
__device__ const float4& four(const float& first) { return reinterpret_cast<const float4&>(first); }

// launch: grid=(cdiv(N, BN), cdiv(M, BM)), block=THREADS
extern "C" __global__ void __launch_bounds__(THREADS, 2)
gemm(const float* A, const float* B, float* C, int M, int N, int K) {
    __shared__ __align__(16) float a_tile[BK][BM + 4];  // transposed, and padded
    __shared__ __align__(16) float b_tile[BK][BN];

    const int block_row = blockIdx.y * BM;
    const int block_col = blockIdx.x * BN;
    // The patch is four squares of 4 x 4: at (patch_m, patch_n), and half a tile further down and across.
    const int patch_m = threadIdx.x / ACROSS * 4;
    const int patch_n = threadIdx.x % ACROSS * 4;
    __align__(16) float sums[TM][TN] = {};

    // BEGIN SOLUTION: choose the four floats of each tile that this thread copies
    const int a_m = threadIdx.x / (BK / 4);
    const int a_k = threadIdx.x % (BK / 4) * 4;
    const int b_k = threadIdx.x / (BN / 4);
    const int b_n = threadIdx.x % (BN / 4) * 4;
    // END SOLUTION

    for (int tile_k = 0; tile_k < K; tile_k += BK) {
        // BEGIN SOLUTION: load a float4 of A and one of B, or zeros past the edges, and put them in the tiles
        float4 from_a = {}, from_b = {};
        if (block_row + a_m < M && tile_k + a_k < K) from_a = four(A[(block_row + a_m) * K + tile_k + a_k]);
        if (tile_k + b_k < K && block_col + b_n < N) from_b = four(B[(tile_k + b_k) * N + block_col + b_n]);
        a_tile[a_k + 0][a_m] = from_a.x;
        a_tile[a_k + 1][a_m] = from_a.y;
        a_tile[a_k + 2][a_m] = from_a.z;
        a_tile[a_k + 3][a_m] = from_a.w;
        four(b_tile[b_k][b_n]) = from_b;
        // END SOLUTION
        __syncthreads();

        #pragma unroll
        for (int k = 0; k < BK; ++k) {
            __align__(16) float a[TM] = {}, b[TN] = {};
            // BEGIN SOLUTION: fill a and b with two float4 reads each
            four(a[0]) = four(a_tile[k][patch_m]);
            four(a[4]) = four(a_tile[k][patch_m + BM / 2]);
            four(b[0]) = four(b_tile[k][patch_n]);
            four(b[4]) = four(b_tile[k][patch_n + BN / 2]);
            // END SOLUTION
            for (int i = 0; i < TM; ++i) {
                for (int j = 0; j < TN; ++j) sums[i][j] += a[i] * b[j];
            }
        }
        __syncthreads();
    }

    for (int i = 0; i < TM; ++i) {
        for (int j = 0; j < TN; j += 4) {
            const int row = block_row + patch_m + i / 4 * (BM / 2) + i % 4;
            const int col = block_col + patch_n + j / 4 * (BN / 2);
            if (row < M && col < N) four(C[row * N + col]) = four(sums[i][j]);
        }
    }
}
