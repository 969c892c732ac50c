__device__ unsigned finished;

// launch: grid=40, block=512
__global__ void total(const int* I, int* R) {
    __shared__ bool is_last;
    if (threadIdx.x == 0) {
        R[1 + blockIdx.x] = I[blockIdx.x] % 1000;
        __threadfence();
        is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last && threadIdx.x < gridDim.x) atomicAdd(R, static_cast<volatile int*>(R)[1 + threadIdx.x]);
}
