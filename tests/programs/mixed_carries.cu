// PTX documents one flag: a borrow that `addc` can add, and a carry that `subc` can subtract.
// launch: grid=1, block=128
__global__ void flags(const int* I, int* R) {
    const int t = threadIdx.x;
    const int a = I[t], b = I[t + 128];
    asm("sub.cc.u32 %0, %1, %2; addc.u32 %0, %0, 0;" : "=r"(R[t]) : "r"(a), "r"(b));
    asm("add.cc.u32 %0, %1, %2; subc.u32 %0, %0, 0;" : "=r"(R[t + 128]) : "r"(a), "r"(b));
}
