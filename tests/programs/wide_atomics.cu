typedef unsigned long long u64;
// launch: grid=2, block=128
__global__ void wide(const int* I, int* R) {
    u64* cell = (u64*)R + threadIdx.x % 16;
    u64 v = ((const u64*)I)[blockIdx.x * 128 + threadIdx.x];
    atomicAdd(cell, v);
    atomicMax(cell + 16, v);
    atomicMin((long long*)cell + 32, (long long)v);
    atomicXor(cell + 48, v);
    atomicOr(cell + 64, v & v >> 7 & v >> 13);
    atomicCAS(cell + 80, 0, threadIdx.x % 16 * 0x123456789ull);
}
