#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

// launch: grid=1, block=256
__global__ void reduce_tiles(const float* X, const int* I, float* F, int* R) {
    const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    const auto eight = cg::tiled_partition<8>(warp);
    const int t = threadIdx.x;
    F[t] = cg::reduce(eight, fabsf(X[t]), cg::plus<float>()) + cg::reduce(warp, X[t] + 1, cg::greater<float>());
    int key = I[t];
    R[t] = cg::reduce(eight, key, cg::less<int>());
    R[t] ^= cg::reduce(warp, key | 1u, [](unsigned a, unsigned b) { return a * b; });
}
