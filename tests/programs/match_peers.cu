// launch: grid=1, block=64
__global__ void peers(const int* I, int* R) {
    const int t = threadIdx.x, key = I[t] & 7;
    int same;
    R[t] = __match_any_sync(~0u, key);
    R[64 + t] = __match_any_sync(~0u, (long long)(key & 3) << 40 | t % 2);
    R[128 + t] = __match_all_sync(~0u, t < 32 ? 5 : key, &same);
    R[192 + t] = same ? t : -t;
}
