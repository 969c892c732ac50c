// CUB's device-wide reduction, scan and selection, each called once for its scratch size and once to run.
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>
#include <vector>

#include "check.h"

struct IsMultipleOfSeven {
    __device__ bool operator()(int x) const { return x % 7 == 0; }
};

template <typename Algorithm>
void withScratch(Algorithm algorithm) {
    void *scratch = nullptr;
    size_t bytes = 0;
    CUDA_CHECK(algorithm(scratch, bytes));
    CUDA_CHECK(cudaMalloc(&scratch, bytes));
    CUDA_CHECK(algorithm(scratch, bytes));
    CUDA_CHECK(cudaFree(scratch));
}

int fetch(const int *pointer) {
    int value;
    CUDA_CHECK(cudaMemcpy(&value, pointer, sizeof(int), cudaMemcpyDeviceToHost));
    return value;
}

int main() {
    const int n = 20000;
    std::vector<int> values(n);
    for (int i = 0; i < n; i++) values[i] = (i * 31 + 5) % 997;
    int *in, *out, *result;
    CUDA_CHECK(cudaMalloc(&in, n * sizeof(int)));
    CUDA_CHECK(cudaMalloc(&out, n * sizeof(int)));
    CUDA_CHECK(cudaMalloc(&result, sizeof(int)));
    CUDA_CHECK(cudaMemcpy(in, values.data(), n * sizeof(int), cudaMemcpyHostToDevice));

    withScratch([&](void *scratch, size_t &bytes) { return cub::DeviceReduce::Sum(scratch, bytes, in, result, n); });
    printf("sum %d\n", fetch(result));

    withScratch([&](void *scratch, size_t &bytes) {
        return cub::DeviceScan::ExclusiveSum(scratch, bytes, in, out, n);
    });
    printf("scan %d %d %d\n", fetch(out + 1), fetch(out + n / 2), fetch(out + n - 1));

    withScratch([&](void *scratch, size_t &bytes) {
        return cub::DeviceSelect::If(scratch, bytes, in, out, result, n, IsMultipleOfSeven{});
    });
    int selected = fetch(result);
    printf("selected %d, from %d to %d\n", selected, fetch(out), fetch(out + selected - 1));

    for (int *array : {in, out, result}) CUDA_CHECK(cudaFree(array));
    return 0;
}
