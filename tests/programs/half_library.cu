// tolerance: 1e-3
#include <cuda_fp16.h>

// launch: grid=1, block=32
__global__ void library(const float* X, float* F) {
    const half x = X[threadIdx.x], a = __habs(x) + half(0.25f);
    const half results[] = {hexp(x), hlog(a), hsqrt(a), hrsqrt(a), hrcp(a), hsin(x), hexp2(x), x / a};
    for (int k = 0; k < 8; ++k) F[32 * k + threadIdx.x] = results[k];
}
