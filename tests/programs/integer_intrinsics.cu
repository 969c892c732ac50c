// launch: grid=1, block=16
__global__ void intrinsics(const int* I, int* R) {
    const int t = threadIdx.x, a = I[t], b = I[t + 16], c = I[t + 32];
    const long long wide = (long long)a * b;
    const long long results[] = {
        __mulhi(a, b), __umulhi(a, b), __mul24(a, b), __umul24(a, b), __mul64hi(wide, ~wide) >> 20,
        (long long)(__umul64hi(wide, wide) >> 9), __sad(a, b, c), __usad(a, b, c), __rhadd(a, b), __uhadd(a, b),
        __clzll(wide >> 3 * t) + 100 * __popcll(wide), (long long)__brevll(wide), __byte_perm(a, b, c & 0x7777),
        __funnelshift_rc(a, b, 3 * t), __dp4a(a, b, c >> 1), __dp2a_hi(a, b, c >> 1)};
    for (int k = 0; k < 16; k++) R[16 * k + t] = (int)results[k];
}
