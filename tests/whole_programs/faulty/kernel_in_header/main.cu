// The faulty kernel is in an included header.
#include <cstdio>

#include "stencil.h"

int main() {
    const int n = 100;
    float host[n], *in, *out;
    for (int i = 0; i < n; i++) host[i] = i * i;
    cudaMalloc(&in, sizeof(host));
    cudaMalloc(&out, sizeof(host));
    cudaMemcpy(in, host, sizeof(host), cudaMemcpyHostToDevice);
    forwardDifference<<<1, 128>>>(in, out, n);
    cudaMemcpy(host, out, sizeof(host), cudaMemcpyDeviceToHost);
    printf("%.1f\n", host[1]);
}
