#include <cooperative_groups.h>
namespace cg = cooperative_groups;

template <unsigned Size> __device__ unsigned mix(const cg::thread_block& block, unsigned v) {
    auto tile = cg::tiled_partition<Size>(block);
    v += tile.shfl(v, Size - 1) ^ tile.shfl_up(v, 1);
    return v + tile.ballot(v & 4) + tile.any(v % 9 == 0) + 7 * tile.meta_group_rank() + tile.thread_rank();
}

// launch: grid=2, block=(16, 8)
__global__ void tiles(const int* I, int* R) {
    cg::thread_block block = cg::this_thread_block();
    const unsigned id = block.group_index().x * block.size() + block.thread_rank();
    R[id] = mix<32>(block, mix<16>(block, mix<4>(block, I[id])));
}
