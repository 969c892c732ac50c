__device__ unsigned edges[8] = {0, 0x80000000, 0x7fffffff, 0x3f800000, 0xff800000, 0x7f800000, 1, 0x80400000};

__device__ int bits(float x) { return isnan(x) ? -1 : __float_as_int(x); }

// launch: grid=1, block=(8, 8)
__global__ void extremes(int* R) {
    const float a = __uint_as_float(edges[threadIdx.x]), b = __uint_as_float(edges[threadIdx.y]);
    int* out = R + 4 * (8 * threadIdx.y + threadIdx.x);
    float flushed;
    asm("add.ftz.sat.f32 %0, %1, %2;" : "=f"(flushed) : "f"(a), "f"(b));
    out[0] = bits(fminf(a, b));
    out[1] = bits(fmaxf(a, b));
    out[2] = bits(flushed);
    out[3] = (a < b) | (a >= b) << 1 | (a != b) << 2 | !(a <= b) << 3 | !!isinf(a) << 4 | !!isfinite(b) << 5;
}
