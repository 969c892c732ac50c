#include <cooperative_groups.h>
#include <cuda/barrier>

// launch: grid=1, block=128
__global__ void staged(const int* I, int* R) {
    __shared__ alignas(16) int bulk[256];
    __shared__ int single[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> landed;
    auto block = cooperative_groups::this_thread_block();
    const int t = block.thread_rank();
    if (t == 0) init(&landed, block.size());
    block.sync();
    cuda::memcpy_async(block, bulk, I + 512, cuda::aligned_size_t<16>(sizeof(bulk)), landed);
    cuda::memcpy_async(single + t, I + 3 * t, sizeof(int), landed);
    landed.arrive_and_wait();
    R[t] = bulk[255 - t];
    R[128 + t] = single[127 - t];
}
