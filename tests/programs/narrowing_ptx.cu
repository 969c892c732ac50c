#define CVT(opcode) asm(opcode " %0, %1;" : "=r"(*out++) : "f"(x))
#define CVT2(opcode) asm(opcode " %0, %1, %2;" : "=r"(*out++) : "f"(x), "f"(-x))
__device__ float edges[8] = {0x1.002p0f, -0x1.006p0f, FLT_MAX, INFINITY, -0.f, 0x1p-137f, 1e5f, -1e-30f};

// launch: grid=1, block=32
__global__ void narrow(const float* X, int* R) {
    const float x = threadIdx.x < 8 ? edges[threadIdx.x] : X[threadIdx.x];
    int* out = R + 8 * threadIdx.x;
    CVT("cvt.rna.tf32.f32");
    CVT("cvt.rn.tf32.f32");
    CVT("cvt.rz.relu.tf32.f32");
    CVT("cvt.rna.satfinite.tf32.f32");
    CVT2("cvt.rn.relu.f16x2.f32");
    CVT2("cvt.rn.satfinite.f16x2.f32");
    CVT2("cvt.rz.bf16x2.f32");
    CVT2("cvt.rn.relu.satfinite.bf16x2.f32");
}
