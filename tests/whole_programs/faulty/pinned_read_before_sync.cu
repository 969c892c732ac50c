// The host reads the destination of an asynchronous copy before it waits for the stream.
#include <cstdio>

__global__ void fill(int *data) { data[threadIdx.x] = threadIdx.x; }

int main() {
    int *host, *device;
    cudaMallocHost(&host, 64 * sizeof(int));
    cudaMalloc(&device, 64 * sizeof(int));
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    fill<<<1, 64, 0, stream>>>(device);
    cudaMemcpyAsync(host, device, 64 * sizeof(int), cudaMemcpyDeviceToHost, stream);
    printf("%d\n", host[63]);  // finding: race
    cudaStreamSynchronize(stream);
}
