// The transpose, through a tile with one spare float in each row. A column of the tile then lies in 32 different banks,
// where before it lay in one.
constexpr int TILE = 32, ROWS_AT_ONCE = 8;

// launch: grid=(cdiv(cols, TILE), cdiv(rows, TILE)), block=(TILE, ROWS_AT_ONCE)
extern "C" __global__ void transpose(const float* in, float* out, int rows, int cols) {
    const int first_row = blockIdx.y * TILE;
    const int first_col = blockIdx.x * TILE;

    // BEGIN SOLUTION: your last stage, with a tile whose columns cause no bank conflicts
    __shared__ float tile[TILE][TILE + 1];
    #pragma unroll
    for (int step = 0; step < TILE; step += ROWS_AT_ONCE) {
        const int row = first_row + step + threadIdx.y;
        const int col = first_col + threadIdx.x;
        if (row < rows && col < cols) tile[step + threadIdx.y][threadIdx.x] = in[row * cols + col];
    }
    __syncthreads();
    #pragma unroll
    for (int step = 0; step < TILE; step += ROWS_AT_ONCE) {
        const int col = first_col + step + threadIdx.y;
        const int row = first_row + threadIdx.x;
        if (row < rows && col < cols) out[col * rows + row] = tile[threadIdx.x][step + threadIdx.y];
    }
    // END SOLUTION
}
