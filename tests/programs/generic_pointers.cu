__device__ int in_global[4] = {11, -22, 33, -44};
__constant__ int in_constant[4] = {5, 6, 7, 8};

__device__ __noinline__ int weigh(const int* p) { return p[0] + 2 * p[1] + 3 * p[2] + 4 * p[3]; }

// launch: grid=1, block=256
__global__ void spaces(const int* I, int* R) {
    __shared__ int in_shared[260];
    int t = threadIdx.x, in_local[4] = {t, -t, t * t, 1};
    for (int k = t; k < 260; k += 256) in_shared[k] = I[k] >> 12;
    __syncthreads();
    const int* choices[] = {in_global, in_constant, in_shared + t, in_local};
    R[t] = weigh(choices[I[t] & 3]);
}
