// launch: grid=1, block=64
__global__ void add_columns(const int* I, double* D, int n) {
    long long total = 0;
    for (int i = threadIdx.x; i < n; i += 64) total += I[i];
    D[threadIdx.x] = total;
}

// launch: grid=1, block=64
__global__ void divide(int* R, const double* D) {
    R[threadIdx.x] = (long long)D[63 - threadIdx.x] / -4099;
}
