// Thrust's vectors, with transform, sort, scan and reduce.
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

#include <iostream>

struct Scramble {
    __host__ __device__ int operator()(int x) const { return (x * 7919 + 13) % 10007; }
};

__global__ void differences(const int *sorted, int *gaps, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) gaps[i] = i == 0 ? sorted[0] : sorted[i] - sorted[i - 1];
}

int main() {
    const int n = 6000;
    thrust::device_vector<int> keys(n), gaps(n);
    thrust::sequence(keys.begin(), keys.end());
    thrust::transform(keys.begin(), keys.end(), keys.begin(), Scramble());
    keys[10] = -5;
    std::cout << "sum " << thrust::reduce(keys.begin(), keys.end(), 0) << "\n";

    thrust::sort(keys.begin(), keys.end());
    std::cout << "smallest " << keys[0] << ", median " << keys[n / 2] << ", largest " << keys.back() << "\n";

    differences<<<(n + 255) / 256, 256>>>(thrust::raw_pointer_cast(keys.data()),
                                          thrust::raw_pointer_cast(gaps.data()), n);
    thrust::inclusive_scan(gaps.begin(), gaps.end(), gaps.begin());
    thrust::host_vector<int> sorted = keys, rebuilt = gaps;
    int errors = 0;
    for (int i = 0; i < n; i++) errors += sorted[i] != rebuilt[i] || (i > 0 && sorted[i - 1] > sorted[i]);
    std::cout << "the scan of the gaps ends at " << rebuilt[n - 1] << ", with " << errors << " errors" << std::endl;
    return errors != 0;
}
