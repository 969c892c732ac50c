// The host's doubles are copied into an allocation that was sized for floats.
#include <cstdio>
#include <vector>

int main() {
    int n = 100;
    std::vector<double> host(n, 1.0);
    double *device;
    cudaMalloc(&device, n * sizeof(float));
    cudaMemcpy(device, host.data(), n * sizeof(double), cudaMemcpyHostToDevice);  // finding: out_of_bounds
    printf("copied %d values\n", n);
    cudaFree(device);
}
