// CUB inside a kernel: a block loads, sorts, scans and reduces its keys, with one union for their storage.
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "check.h"

constexpr int THREADS = 64, ITEMS = 4, TILE = THREADS * ITEMS, BLOCKS = 2;

__global__ void sortAndScan(int *keys, int *offsets, int *oddCounts) {
    using Load = cub::BlockLoad<int, THREADS, ITEMS, cub::BLOCK_LOAD_TRANSPOSE>;
    using Sort = cub::BlockRadixSort<int, THREADS, ITEMS>;
    using Scan = cub::BlockScan<int, THREADS>;
    using Reduce = cub::BlockReduce<int, THREADS>;
    __shared__ union {
        Load::TempStorage load;
        Sort::TempStorage sort;
        Scan::TempStorage scan;
        Reduce::TempStorage reduce;
    } storage;

    int items[ITEMS], sums[ITEMS], odd = 0;
    Load(storage.load).Load(keys + blockIdx.x * TILE, items);
    __syncthreads();
    Sort(storage.sort).Sort(items);
    __syncthreads();
    Scan(storage.scan).ExclusiveSum(items, sums);
    __syncthreads();
    for (int i = 0; i < ITEMS; i++) {
        int index = blockIdx.x * TILE + threadIdx.x * ITEMS + i;
        keys[index] = items[i];
        offsets[index] = sums[i];
        odd += items[i] & 1;
    }
    int total = Reduce(storage.reduce).Sum(odd);
    if (threadIdx.x == 0) oddCounts[blockIdx.x] = total;
}

int main() {
    int *keys, *offsets, *oddCounts;
    CUDA_CHECK(cudaMallocManaged(&keys, BLOCKS * TILE * sizeof(int)));
    CUDA_CHECK(cudaMallocManaged(&offsets, BLOCKS * TILE * sizeof(int)));
    CUDA_CHECK(cudaMallocManaged(&oddCounts, BLOCKS * sizeof(int)));
    for (int i = 0; i < BLOCKS * TILE; i++) keys[i] = (i * 7919) % 1013 - 200;
    sortAndScan<<<BLOCKS, THREADS>>>(keys, offsets, oddCounts);
    CUDA_CHECK(cudaDeviceSynchronize());
    for (int block = 0; block < BLOCKS; block++) {
        int *sorted = keys + block * TILE, inversions = 0;
        for (int i = 1; i < TILE; i++) inversions += sorted[i - 1] > sorted[i];
        printf("block %d: %d to %d, %d inversions, last offset %d, %d odd\n", block, sorted[0], sorted[TILE - 1],
               inversions, offsets[block * TILE + TILE - 1], oddCounts[block]);
    }
    for (int *array : {keys, offsets, oddCounts}) CUDA_CHECK(cudaFree(array));
    return 0;
}
