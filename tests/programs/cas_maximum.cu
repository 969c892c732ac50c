__device__ void atomic_max_float(float* address, float value) {
    int seen = 0, assumed;
    do {
        assumed = seen;
        seen = atomicCAS((int*)address, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
    } while (seen != assumed);
}

// launch: grid=2, block=128
__global__ void maxima(const float* X, const int* I, float* F, int* R) {
    int id = threadIdx.x + blockIdx.x * blockDim.x;
    atomic_max_float(&F[I[id] & 31], X[id]);
    atomicCAS((unsigned short*)R + id, (unsigned short)(id % 3 == 0), (unsigned short)I[id]);
}
