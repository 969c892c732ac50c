#include <cooperative_groups.h>

// launch: grid=(4, 2), block=32
__global__ void __cluster_dims__(2, 2, 1) exchange(const int* I, int* R) {
    __shared__ int mine[32], total;
    auto cluster = cooperative_groups::this_cluster();
    const int i = (blockIdx.y * 4 + blockIdx.x) * 32 + threadIdx.x;
    mine[threadIdx.x] = I[i] % 1000;
    if (threadIdx.x == 0) total = 0;
    cluster.sync();
    const int theirs = cluster.map_shared_rank(mine, (cluster.block_rank() + 1) % cluster.num_blocks())[31 - threadIdx.x];
    atomicAdd(cluster.map_shared_rank(&total, 3 - cluster.block_rank()), theirs);
    cluster.sync();
    R[i] = 1000 * total + theirs + cluster.block_rank();
}
