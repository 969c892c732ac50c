struct Square { __device__ float operator()(float x) const { return x * x; } };
struct Affine {
    float scale, shift;
    __device__ float operator()(float x) const { return fmaf(scale, x, shift); }
};
template <class First, class Second> struct Then {
    First first;
    Second second;
    __device__ float operator()(float x) const { return second(first(x)); }
};
template <class A, class B> __device__ Then<A, B> operator|(A a, B b) { return {a, b}; }

// launch: grid=cdiv(250, 96), block=96
__global__ void transform(const float* X, float* F) {
    const auto sigmoid = [](float x) { return 1 / (1 + expf(-x)); };
    if (const int i = blockIdx.x * blockDim.x + threadIdx.x; i < 250)
        F[i] = (Square{} | Affine{-0.5f, 1.0f} | sigmoid)(X[i]);
}
