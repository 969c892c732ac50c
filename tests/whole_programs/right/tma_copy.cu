// Loads and stores tiles with TMA, through a tensor map whose last tiles hang over the matrix's edges.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cuda/barrier>
#include <cuda/ptx>
#include <vector>

#include "check.h"

namespace ptx = cuda::ptx;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

constexpr int ROWS = 20, COLS = 40, TILE_ROWS = 8, TILE_COLS = 16;

// Adds to each element the one that is opposite to it in its tile.
__global__ void addOpposite(const __grid_constant__ CUtensorMap map) {
    __shared__ alignas(128) int tile[TILE_ROWS][TILE_COLS];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ Barrier barrier;
    const bool leader = threadIdx.x == 0 && threadIdx.y == 0;
    const int32_t corner[2] = {(int)blockIdx.x * TILE_COLS, (int)blockIdx.y * TILE_ROWS};
    if (leader) {
        init(&barrier, TILE_ROWS * TILE_COLS);
        ptx::fence_proxy_async(ptx::space_shared);
    }
    __syncthreads();

    Barrier::arrival_token token;
    if (leader) {
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &map, corner,
                                  cuda::device::barrier_native_handle(barrier));
        token = cuda::device::barrier_arrive_tx(barrier, 1, sizeof(tile));
    } else {
        token = barrier.arrive();
    }
    barrier.wait(std::move(token));

    int opposite = tile[TILE_ROWS - 1 - threadIdx.y][TILE_COLS - 1 - threadIdx.x];
    __syncthreads();
    tile[threadIdx.y][threadIdx.x] += opposite;
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    if (leader) {
        ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &map, corner, tile);
        ptx::cp_async_bulk_commit_group();
        ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
}

int main() {
    std::vector<int> matrix(ROWS * COLS);
    for (int i = 0; i < ROWS * COLS; i++) matrix[i] = i * i % 1009;
    int *device;
    CUDA_CHECK(cudaMalloc(&device, ROWS * COLS * sizeof(int)));
    CUDA_CHECK(cudaMemcpy(device, matrix.data(), ROWS * COLS * sizeof(int), cudaMemcpyHostToDevice));

    PFN_cuTensorMapEncodeTiled_v12000 encode;
    cudaDriverEntryPointQueryResult found;
    CUDA_CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault,
                                                &found));
    if (found != cudaDriverEntryPointSuccess) return 1;

    CUtensorMap map;
    cuuint64_t shape[] = {COLS, ROWS};
    cuuint32_t box[] = {TILE_COLS, TILE_ROWS}, steps[] = {1, 1};
    // A row's stride must be a multiple of 16 bytes, so the first try fails.
    for (cuuint64_t stride : {COLS * sizeof(int) + 4, COLS * sizeof(int)}) {
        CUresult result = encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, device, shape, &stride, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                                 CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
        printf("a stride of %d bytes: result %d\n", (int)stride, (int)result);
    }

    addOpposite<<<dim3(3, 3), dim3(TILE_COLS, TILE_ROWS)>>>(map);
    CUDA_CHECK(cudaMemcpy(matrix.data(), device, ROWS * COLS * sizeof(int), cudaMemcpyDeviceToHost));
    long checksum = 0;
    for (int i = 0; i < ROWS * COLS; i++) checksum += (long)matrix[i] * (i % 17 + 1);
    printf("first %d, last %d, checksum %ld\n", matrix.front(), matrix.back(), checksum);
    CUDA_CHECK(cudaFree(device));
    return 0;
}
