// One stream reads the array that another writes, and no event orders them.
#include <cstdio>

__global__ void produce(int *data) { data[threadIdx.x] = threadIdx.x; }
__global__ void consume(const int *data, int *out) { out[threadIdx.x] = 2 * data[threadIdx.x]; }

int main() {
    int host[64], *data, *out;
    cudaMalloc(&data, sizeof(host));
    cudaMalloc(&out, sizeof(host));
    cudaMemset(data, 0, sizeof(host));
    cudaStream_t first, second;
    cudaStreamCreate(&first);
    cudaStreamCreate(&second);
    produce<<<1, 64, 0, first>>>(data);
    consume<<<1, 64, 0, second>>>(data, out);  // finding: race
    cudaMemcpy(host, out, sizeof(host), cudaMemcpyDeviceToHost);
    printf("%d\n", host[63]);
}
