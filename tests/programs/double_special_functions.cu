// tolerance: 5e-15
namespace special {
template <class... Functions> __device__ void tabulate(double* out, double x, Functions... functions) {
    ((*out++ = functions(x)), ...);
}
}  // namespace special

// launch: grid=1, block=32
__global__ void table(const float* X, double* D) {
    special::tabulate(
        D + 8 * threadIdx.x, X[threadIdx.x], [](double x) { return erf(x); }, [](double x) { return erfc(x); },
        [](double x) { return erfinv(x / 4); }, [](double x) { return normcdf(x); },
        [](double x) { return tgamma(x); }, [](double x) { return lgamma(fabs(x) + 4); },
        [](double x) { return fmod(x * 1e9, 0.7); }, [](double x) { return round(x * 50); });
}
