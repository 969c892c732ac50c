// C = A B, with one thread for each element of C. The lanes of a warp lie along a row of C: at each step they
// share one element of A and read neighbouring elements of B, so a warp's loads touch few sectors.

// launch: grid=(cdiv(N, 32), cdiv(M, 32)), block=(32, 32)
extern "C" __global__ void gemm(const float* A, const float* B, float* C, int M, int N, int K) {
    // BEGIN SOLUTION: find this thread's row and column, and store their dot product
    const int col = blockIdx.x * blockDim.x + threadIdx.x;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= M || col >= N) return;

    float sum = 0.0f;
    for (int k = 0; k < K; ++k) {
        sum += A[row * K + k] * B[k * N + col];
    }
    C[row * N + col] = sum;
    // END SOLUTION
}
