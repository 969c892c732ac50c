// tolerance: 3e-6
#define EACH(f) f(erff(x)) f(erfcf(x)) f(erfinvf(x / 4)) f(erfcxf(x)) f(normcdff(x)) \
    f(tgammaf(a + 0.5f)) f(lgammaf(a + 4)) f(cyl_bessel_i0f(x))
#define STORE(value) *F++ = value;

// launch: grid=1, block=32
__global__ void special(const float* X, float* F) {
    const float x = X[threadIdx.x], a = fabsf(x);
    F += 8 * threadIdx.x;
    EACH(STORE)
}
