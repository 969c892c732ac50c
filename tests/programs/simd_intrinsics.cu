// launch: grid=1, block=8
__global__ void simd(const int* I, int* R) {
    const unsigned t = threadIdx.x, a = t ? I[t] : 0x80007f80, b = I[t + 8], c = I[t + 16];
    const unsigned results[] = {
        __vabs2(a), __vabsss4(a), __vneg4(a), __vnegss2(a), __vadd2(a, b), __vadd4(a, b), __vaddss2(a, b),
        __vaddus4(a, b), __vsub2(a, b), __vsubss4(a, b), __vsubus2(a, b), __vavgs2(a, b), __vavgu4(a, b),
        __vhaddu4(a, b), __vabsdiffs2(a, b), __vabsdiffu4(a, b), __vsads4(a, b), __vsadu2(a, b), __vmaxs2(a, b),
        __vminu2(a, b), __vmins4(a, b), __vcmpgts4(a, b), __vsetleu2(a, b), __viaddmax_s16x2_relu(a, b, c),
        __vimax3_u16x2(a, b, c), __vimin_s16x2_relu(a, b), unsigned(__vimax3_s32_relu(a, b, c))};
    for (int k = 0; k < 27; k++) R[8 * k + t] = results[k];
}
