#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

// launch: grid=1, block=256
__global__ void tiles(const int* I, int* R) {
    __shared__ int staged[256];
    cg::thread_block block = cg::this_thread_block();
    cg::memcpy_async(block, staged, I, sizeof(staged));
    cg::wait(block);
    auto tile = cg::tiled_partition<64>(block);
    const int mine = staged[255 - block.thread_rank()] % 1000;
    R[block.thread_rank()] = cg::reduce(tile, mine, cg::plus<int>()) + tile.shfl(mine, 40) * tile.thread_rank();
}
