#include <cooperative_groups.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;

// launch: grid=1, block=128
__global__ void scans(const int* I, int* R) {
    auto block = cg::this_thread_block();
    const int rank = block.thread_rank();
    R[rank] = cg::exclusive_scan(cg::tiled_partition<32>(block), I[rank] % 100);
    R[rank + 128] = cg::inclusive_scan(cg::tiled_partition<16>(block), I[rank], cg::greater<int>());
}
