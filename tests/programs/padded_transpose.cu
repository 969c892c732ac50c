constexpr int TILE = 8, SIDE = 16;

// launch: grid=(SIDE / TILE, SIDE / TILE), block=(TILE, TILE / 2)
__global__ void transpose(const float* X, float* F) {
    __shared__ float tile[TILE][TILE + 1];
    for (int j = threadIdx.y; j < TILE; j += blockDim.y)
        tile[j][threadIdx.x] = X[(blockIdx.y * TILE + j) * SIDE + blockIdx.x * TILE + threadIdx.x];
    __syncthreads();
    for (int j = threadIdx.y; j < TILE; j += blockDim.y)
        F[(blockIdx.x * TILE + j) * SIDE + blockIdx.y * TILE + threadIdx.x] = tile[threadIdx.x][j];
}
