// atomicAdd adds to a total that nothing has set to zero.
#include <cstdio>

__global__ void sum(const int *values, int *total) {
    atomicAdd(total, values[threadIdx.x]);  // finding: uninitialized
}

int main() {
    int host[64], total, *d_values, *d_total;
    for (int i = 0; i < 64; i++) host[i] = i;
    cudaMalloc(&d_values, sizeof(host));
    cudaMalloc(&d_total, sizeof(int));
    cudaMemcpy(d_values, host, sizeof(host), cudaMemcpyHostToDevice);
    sum<<<1, 64>>>(d_values, d_total);
    cudaMemcpy(&total, d_total, sizeof(int), cudaMemcpyDeviceToHost);
    printf("%d\n", total);
}
