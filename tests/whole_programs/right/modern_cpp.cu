// C++ around kernels: a class that owns device memory, templates, namespaces, functors, lambdas and iostream.
#include <iomanip>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "check.h"

namespace gpu {

template <typename T>
class Buffer {
public:
    explicit Buffer(const std::vector<T> &host) : size_(host.size()) {
        if (host.empty()) throw std::invalid_argument("a buffer cannot be empty");
        CUDA_CHECK(cudaMalloc(&data_, size_ * sizeof(T)));
        CUDA_CHECK(cudaMemcpy(data_, host.data(), size_ * sizeof(T), cudaMemcpyHostToDevice));
    }
    Buffer(const Buffer &) = delete;
    ~Buffer() { cudaFree(data_); }
    T *data() { return data_; }
    size_t size() const { return size_; }
    std::vector<T> toHost() const {
        std::vector<T> host(size_);
        CUDA_CHECK(cudaMemcpy(host.data(), data_, size_ * sizeof(T), cudaMemcpyDeviceToHost));
        return host;
    }

private:
    T *data_ = nullptr;
    size_t size_;
};

template <typename T, typename Op>
__global__ void transformKernel(T *data, size_t n, Op op) {
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) data[i] = op(data[i]);
}

template <typename T, typename Op>
void transform(Buffer<T> &buffer, Op op) {
    transformKernel<<<2, 64>>>(buffer.data(), buffer.size(), op);
    CUDA_CHECK(cudaGetLastError());
}

}  // namespace gpu

namespace {
struct Square {
    template <typename T>
    __host__ __device__ T operator()(T x) const { return x * x; }
};

struct Affine {
    char offset;
    double scale;
    __device__ double operator()(double x) const { return scale * x + offset; }
};
}  // namespace

int main() {
    std::vector<int> counts(300);
    std::iota(counts.begin(), counts.end(), 1);
    gpu::Buffer<int> integers(counts);
    gpu::transform(integers, Square{});
    int modulus = 97;
    gpu::transform(integers, [=] __device__(int x) { return x % modulus; });
    counts = integers.toHost();
    std::cout << "sum of residues: " << std::accumulate(counts.begin(), counts.end(), 0) << std::endl;

    gpu::Buffer<double> reals({0.5, 1.5, -2.0, 4.25});
    gpu::transform(reals, Square{});
    gpu::transform(reals, Affine{3, 0.5});
    for (double x : reals.toHost()) std::cout << std::fixed << std::setprecision(5) << x << '\n';

    try {
        gpu::Buffer<float> empty(std::vector<float>{});
    } catch (const std::exception &error) {
        std::cout << "caught: " << error.what() << '\n';
    }
}
