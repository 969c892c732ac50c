// launch: grid=1, block=256
__global__ void jump(const int* I, int* R) {
    unsigned value = I[threadIdx.x];
    asm("{\n"
        "cases: .branchtargets twice, flip, shrink;\n"
        "brx.idx %1, cases;\n"
        "twice: add.u32 %0, %0, %0; bra done;\n"
        "flip: not.b32 %0, %0;\n"
        "shrink: shr.u32 %0, %0, 3;\n"
        "done:\n}"
        : "+r"(value) : "r"(threadIdx.x % 3));
    R[threadIdx.x] = value;
}
