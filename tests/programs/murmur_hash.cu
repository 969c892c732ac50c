static __device__ __forceinline__ uint32_t rotl(uint32_t x, int r) { return (x << r) | (x >> (32 - r)); }

// launch: grid=4, block=64
__global__ void murmur(const int* I, int* R) {
    const int id = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t h = 0x9747b28cu;
    for (int w = 0; w <= id % 16; w++) {
        h ^= rotl(I[id * 16 + w] * 0xcc9e2d51u, 15) * 0x1b873593u;
        h = rotl(h, 13) * 5 + 0xe6546b64u;
    }
    h = (h ^ h >> 16) * 0x85ebca6bu;
    R[id] = h ^ h >> 13;
}
