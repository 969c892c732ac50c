// launch: grid=2, block=128
__global__ void bitonic(const int* I, int* R) {
    __shared__ int keys[128];
    const unsigned tid = threadIdx.x;
    keys[tid] = I[blockIdx.x * 128 + tid];
    __syncthreads();
    for (unsigned k = 2; k <= 128; k <<= 1) {
        for (unsigned j = k >> 1; j > 0; j >>= 1) {
            unsigned partner = tid ^ j;
            if (partner > tid && (keys[tid] > keys[partner]) == ((tid & k) == 0)) {
                int held = keys[tid];
                keys[tid] = keys[partner];
                keys[partner] = held;
            }
            __syncthreads();
        }
    }
    R[blockIdx.x * 128 + tid] = keys[tid];
}
