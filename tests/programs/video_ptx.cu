#define VIDEO(opcode) asm(opcode " %0, %1, %2, %3;" : "=r"(*out++) : "r"(I[t]), "r"(I[t + 32]), "r"(I[t + 64]))

// launch: grid=1, block=32
__global__ void video(const int* I, int* R) {
    const int t = threadIdx.x;
    int* out = R + 8 * t;
    VIDEO("vadd4.s32.u32.s32.sat");
    VIDEO("vsub2.u32.s32.s32.sat");
    VIDEO("vsub4.s32.s32.s32.add");
    VIDEO("vavrg4.s32.s32.s32");
    VIDEO("vmin2.s32.s32.u32");
    VIDEO("vmax4.u32.u32.u32.add");
    VIDEO("vset4.s32.u32.lt");
    VIDEO("vset2.u32.u32.ge.add");
}
