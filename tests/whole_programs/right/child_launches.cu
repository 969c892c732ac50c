// Dynamic parallelism: kernels fill a range by halves, and a tail launch adds it up when all of them are done.
#include <cstdio>

struct Range {
    char level;
    long first, end;
};

__global__ void fill(char sign, Range range, int* values) {
    if (range.end - range.first <= 32) {
        const long i = range.first + threadIdx.x;
        if (i < range.end) values[i] = sign * (i + 1000 * range.level);
    } else if (threadIdx.x < 2) {
        const long middle = (range.first + range.end) / 2;
        const char level = range.level + 1;
        const Range half = threadIdx.x == 0 ? Range{level, range.first, middle} : Range{level, middle, range.end};
        fill<<<1, 32, 0, cudaStreamFireAndForget>>>(sign, half, values);
    }
}

__global__ void add_up(const int* values, int n) {
    int sum = 0;
    for (int i = 0; i < n; ++i) sum += values[i];
    printf("sum %d\n", sum);
}

__global__ void start(int* values, int n) {
    add_up<<<1, 1, 0, cudaStreamTailLaunch>>>(values, n);
    fill<<<1, 32>>>(2, Range{0, 0, n}, values);
}

int main() {
    const int n = 131;
    int* values;
    cudaMalloc(&values, n * sizeof(int));
    start<<<1, 1>>>(values, n);
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
