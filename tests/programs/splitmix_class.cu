class SplitMix {
public:
    __device__ explicit SplitMix(uint64_t seed) : state_(seed) {}
    __device__ uint64_t operator()() {
        uint64_t z = state_ += 0x9e3779b97f4a7c15ull;
        z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
        return z ^ (z >> 31);
    }
private:
    uint64_t state_;
};

// launch: grid=1, block=256
__global__ void draw(const int* I, int* R, float* F, double* D) {
    SplitMix next(I[threadIdx.x]);
    const uint64_t bound = next() >> 20 | 1;
    R[threadIdx.x] = static_cast<int>(next() % bound);
    F[threadIdx.x] = static_cast<float>(next());
    D[threadIdx.x] = static_cast<double>(next() >> 11) * 0x1p-53;
}
