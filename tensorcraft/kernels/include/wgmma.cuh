// Hopper's asynchronous matrix multiply, issued by a warpgroup of four warps on operands in shared memory.
#pragma once

namespace tc {

// Describes a tile of 128-byte rows, swizzled as TMA writes them, at a multiple of 1024 bytes. Groups of eight
// rows are 1024 bytes apart. An operand that is contiguous along M or N continues `next_tile` bytes further on.
__device__ inline uint64_t swizzled_descriptor(uint32_t address, uint32_t next_tile = 16) {
    return (address & 0x3FFFF) >> 4 | uint64_t(next_tile >> 4) << 16 | uint64_t(1024 >> 4) << 32 | 1ull << 62;
}

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_RUNNING>
__device__ void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_RUNNING) : "memory");
}

// Keeps the compiler from moving a use of the sums across a fence or a wait.
template <int COUNT>
__device__ void pin(float (&sums)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// Inline assembly must name each accumulator.
#define TC_NAMES_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TC_NAMES_64 TC_NAMES_32 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TC_NAMES_128 TC_NAMES_64 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define TC_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define TC_SUMS_16(i) TC_SUMS_4(i), TC_SUMS_4(i + 4), TC_SUMS_4(i + 8), TC_SUMS_4(i + 12)
#define TC_SUMS_32(i) TC_SUMS_16(i), TC_SUMS_16(i + 16)
#define TC_SUMS_64(i) TC_SUMS_32(i), TC_SUMS_32(i + 32)
#define TC_SUMS_128(i) TC_SUMS_64(i), TC_SUMS_64(i + 64)

// sums (64 x N) = a (64 x 16, K contiguous) * b (16 x N, N contiguous), plus the old sums if `accumulate`.
#define TC_DEFINE_WGMMA(N, COUNT, A, B, ACCUMULATE)                                                  \
    __device__ inline void wgmma(float (&sums)[COUNT], uint64_t a, uint64_t b, bool accumulate) {    \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, " ACCUMULATE ", 0;"                             \
                     "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.f16.f16 {" TC_NAMES_##COUNT "}, " \
                     A ", " B ", p, 1, 1, 0, 1; }"                                                   \
                     : TC_SUMS_##COUNT(0)                                                            \
                     : "l"(a), "l"(b), "r"(int(accumulate)));                                        \
    }
TC_DEFINE_WGMMA(64, 32, "%32", "%33", "%34")
TC_DEFINE_WGMMA(128, 64, "%64", "%65", "%66")
TC_DEFINE_WGMMA(256, 128, "%128", "%129", "%130")

// A warpgroup that only copies hands its registers to those that multiply.
template <int REGISTERS>
__device__ void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
__device__ void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

}  // namespace tc
