__constant__ const char* names[] = {"warp", "block", "grid", "a multiprocessor", ""};
__device__ int primes[] = {2, 3, 5, 7, 11, 13};
__device__ const int* starts[] = {primes + 3, primes, &primes[1]};

// launch: grid=1, block=256
__global__ void spell(const int* I, int* R) {
    unsigned hash = starts[threadIdx.x % 3][I[threadIdx.x] & 1];
    for (const char* c = names[threadIdx.x % 5]; *c; ++c) hash = hash * 33 + *c;
    R[threadIdx.x] = hash;
}
