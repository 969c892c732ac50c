#define OP2(opcode, x, y) asm(opcode " %0, %1, %2;" : "=r"(*out++) : "r"(x), "r"(y))
#define OP3(opcode, x, y, z) asm(opcode " %0, %1, %2, %3;" : "=r"(*out++) : "r"(x), "r"(y), "r"(z))

// launch: grid=1, block=16
__global__ void fields(const int* I, int* R) {
    const int t = threadIdx.x, a = I[t], b = I[t + 16], start = 5 * t % 41, length = 7 * t % 37;
    int* out = R + 16 * t;
    OP2("bmsk.clamp.b32", start, length);
    OP2("bmsk.wrap.b32", start, length);
    OP2("szext.clamp.s32", a, length);
    OP2("szext.wrap.u32", a, length);
    OP2("add.sat.s32", a, b);
    OP2("cvt.pack.sat.s16.s32", a >> 15, b >> 15);
    OP3("cvt.pack.sat.u8.s32.b32", a >> 22, b >> 22, a);
    OP3("bfe.s32", a, start, length);
    OP3("fns.b32", a, start % 32, t - 8);
    OP3("slct.s32.s32", a, b, t - 8);
    OP3("mad.hi.sat.s32", a, b, a);
    OP3("prmt.b32.f4e", a, b, t);
    OP3("prmt.b32.b4e", a, b, t);
    OP3("prmt.b32.ecl", a, b, t);
    OP3("prmt.b32.ecr", a, b, t);
    OP3("prmt.b32.rc16", a, b, t);
}
