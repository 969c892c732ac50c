// cub::BlockReduce sums each block.
#include <cub/cub.cuh>

// launch: grid=cdiv(n, 256), block=256
extern "C" __global__ void sum(const float* x, float* total, int n) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Reduce::TempStorage storage;
    const int i = blockIdx.x * 256 + threadIdx.x;
    const float block_total = Reduce(storage).Sum(i < n ? x[i] : 0.0f);
    if (threadIdx.x == 0) atomicAdd(total, block_total);
}
