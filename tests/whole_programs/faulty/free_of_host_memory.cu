// cudaFree is given memory that came from malloc.
#include <cstdio>
#include <cstdlib>

int main() {
    float *host = (float *)calloc(100, sizeof(float)), *device;
    cudaMalloc(&device, 100 * sizeof(float));
    cudaMemcpy(device, host, 100 * sizeof(float), cudaMemcpyHostToDevice);
    cudaFree(device);
    cudaFree(host);  // finding: invalid_pointer
    printf("done\n");
}
