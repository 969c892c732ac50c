#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

// launch: grid=1, block=128
__global__ void partitions(const int* I, int* R) {
    const int t = threadIdx.x, v = I[t] >> 12;
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    cg::coalesced_group side = cg::binary_partition(warp, v > 0);
    R[t] = side.shfl(v, side.size() / 2) * 32 + side.thread_rank();
    cg::coalesced_group alike = cg::labeled_partition(warp, v & 3);
    R[t + 128] = cg::reduce(alike, v, cg::plus<int>());
}
