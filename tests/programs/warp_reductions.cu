// launch: grid=1, block=128
__global__ void reductions(const int* I, int* R) {
    const unsigned t = threadIdx.x, quarter = 0xffu << (t & 24), bits = I[t];
    const unsigned found[] = {
        __reduce_add_sync(quarter, bits), __reduce_min_sync(quarter, bits), __reduce_max_sync(quarter, bits),
        unsigned(__reduce_min_sync(~0u, I[t])), unsigned(__reduce_max_sync(~0u, I[t])),
        __reduce_and_sync(quarter, bits | bits << 1), __reduce_or_sync(quarter, bits & bits << 1),
        __reduce_xor_sync(~0u, bits)};
    R[t] = found[t % 8];
}
