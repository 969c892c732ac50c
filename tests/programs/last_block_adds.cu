// launch: grid=8, block=32
__global__ void total(const int* I, int* R) {
    int sum = __reduce_add_sync(~0u, I[blockIdx.x * 32 + threadIdx.x] >> 10);
    if (threadIdx.x != 0) return;
    volatile int* partial = R + 2;
    partial[blockIdx.x] = sum;
    __threadfence();
    if (atomicAdd(R, 1) == gridDim.x - 1) {
        __threadfence();
        sum = 0;
        for (int b = 0; b < gridDim.x; b++) sum += partial[b];
        R[1] = sum;
    }
}
