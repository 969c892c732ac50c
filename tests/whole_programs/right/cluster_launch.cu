// Clusters from cudaLaunchKernelEx and from __cluster_dims__, whose blocks use one another's shared memory.
#include <cooperative_groups.h>

#include "check.h"

namespace cg = cooperative_groups;

const int BINS = 16;

// Each block of a cluster holds a part of the bins.
__global__ void histogram(int *bins, int n) {
    extern __shared__ int part[];
    cg::cluster_group cluster = cg::this_cluster();
    int binsPerBlock = BINS / cluster.num_blocks();
    if (threadIdx.x < binsPerBlock) part[threadIdx.x] = 0;
    cluster.sync();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        int bin = (i * i / 7) % BINS;
        atomicAdd(cluster.map_shared_rank(part, bin / binsPerBlock) + bin % binsPerBlock, 1);
    }
    cluster.sync();
    if (threadIdx.x < binsPerBlock)
        atomicAdd(&bins[cluster.block_rank() * binsPerBlock + threadIdx.x], part[threadIdx.x]);
}

__global__ void __cluster_dims__(2, 1, 1) swapNeighbours(int *bins) {
    __shared__ int mine;
    cg::cluster_group cluster = cg::this_cluster();
    mine = bins[blockIdx.x];
    cluster.sync();
    bins[blockIdx.x] = *cluster.map_shared_rank(&mine, cluster.block_rank() ^ 1);
    cluster.sync();
}

void print(const char *title, const int *d_bins) {
    int bins[BINS];
    CUDA_CHECK(cudaMemcpy(bins, d_bins, sizeof(bins), cudaMemcpyDeviceToHost));
    printf("%s:", title);
    for (int count : bins) printf(" %d", count);
    printf("\n");
}

int main() {
    int *bins;
    CUDA_CHECK(cudaMalloc(&bins, BINS * sizeof(int)));
    for (unsigned clusterSize : {2, 4}) {
        CUDA_CHECK(cudaMemset(bins, 0, BINS * sizeof(int)));
        cudaLaunchAttribute attribute;
        attribute.id = cudaLaunchAttributeClusterDimension;
        attribute.val.clusterDim.x = clusterSize;
        attribute.val.clusterDim.y = 1;
        attribute.val.clusterDim.z = 1;
        cudaLaunchConfig_t config = {0};
        config.gridDim = 8;
        config.blockDim = 64;
        config.dynamicSmemBytes = BINS / clusterSize * sizeof(int);
        config.attrs = &attribute;
        config.numAttrs = 1;
        CUDA_CHECK(cudaLaunchKernelEx(&config, histogram, bins, 3000));
        print(clusterSize == 2 ? "clusters of two" : "clusters of four", bins);
    }
    swapNeighbours<<<BINS, 1>>>(bins);
    print("swapped", bins);
    CUDA_CHECK(cudaFree(bins));
    return 0;
}
