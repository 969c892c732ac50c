// What CUDA answers to copies whose direction is given loosely, and to pitches that do not fit.
#include <cstdio>

void show(const char* what, cudaError_t error) {
    printf("%-52s %s\n", what, cudaGetErrorName(error));
    cudaGetLastError();
}

int main() {
    int *first, *second, *pinned, *managed, host[64] = {7};
    cudaMalloc(&first, sizeof host);
    cudaMalloc(&second, sizeof host);
    cudaMallocHost(&pinned, sizeof host);
    cudaMallocManaged(&managed, sizeof host);
    show("host to device", cudaMemcpy(first, host, sizeof host, cudaMemcpyHostToDevice));
    show("two device arrays, as host to device", cudaMemcpy(second, first, sizeof host, cudaMemcpyHostToDevice));
    show("two device arrays, as device to host", cudaMemcpy(second, first, sizeof host, cudaMemcpyDeviceToHost));
    show("two device arrays, as host to host", cudaMemcpy(second, first, sizeof host, cudaMemcpyHostToHost));
    show("device to pinned, as host to device", cudaMemcpy(pinned, first, sizeof host, cudaMemcpyHostToDevice));
    show("device to pinned, as device to device", cudaMemcpy(pinned, first, sizeof host, cudaMemcpyDeviceToDevice));
    show("pinned to managed, as device to host", cudaMemcpy(managed, pinned, sizeof host, cudaMemcpyDeviceToHost));
    show("device to pageable, as host to host", cudaMemcpy(host, first, sizeof host, cudaMemcpyHostToHost));
    show("a row wider than its pitch", cudaMemcpy2D(first, 8, host, 16, 16, 2, cudaMemcpyHostToDevice));
    show("one row wider than its pitch", cudaMemcpy2D(first, 8, host, 16, 16, 1, cudaMemcpyHostToDevice));
    show("a memset wider than its pitch", cudaMemset2D(first, 8, 0, 16, 2));
    show("a memset of pinned memory", cudaMemset(pinned, 0, sizeof host));
    show("the end", cudaDeviceSynchronize());
    printf("%d %d\n", managed[0], pinned[0]);
}
