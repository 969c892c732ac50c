// launch: grid=4, block=128
__global__ void atomics(const int* I, int* R) {
    const int id = blockIdx.x * blockDim.x + threadIdx.x, slot = id % 16, v = I[id];
    unsigned* U = reinterpret_cast<unsigned*>(R);
    atomicAdd(U + slot, v);
    atomicSub(R + 16 + slot, v >> 8);
    atomicMin(R + 32 + slot, v);
    atomicMax(R + 48 + slot, v);
    atomicMax(U + 64 + slot, v);
    atomicOr(R + 80 + slot, 1 << (v & 15));
    atomicXor(R + 96 + slot, v);
    atomicInc(U + 112 + slot, slot + 2);
    atomicDec(U + 128 + slot, slot + 2);
    if (id < 64) {
        atomicExch(R + 144 + id, v);
        atomicAnd(R + 144 + id, v >> 3);
    }
}
