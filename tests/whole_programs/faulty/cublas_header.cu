// A correct program that needs cuBLAS, which the simulator does not have.
#include <cublas_v2.h>  // finding: unsupported

#include <cstdio>

int main() {
    float host[4] = {1, 2, 3, 4}, dot = 0, *x;
    cudaMalloc(&x, sizeof(host));
    cudaMemcpy(x, host, sizeof(host), cudaMemcpyHostToDevice);
    cublasHandle_t handle;
    cublasCreate(&handle);
    cublasSdot(handle, 4, x, 1, x, 1, &dot);
    printf("%.1f\n", dot);
    cublasDestroy(handle);
}
