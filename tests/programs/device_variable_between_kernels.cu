__device__ long long totals[64];

// launch: grid=1, block=64
__global__ void add_columns(const int* I, int n) {
    long long total = 0;
    for (int i = threadIdx.x; i < n; i += 64) total += I[i];
    totals[threadIdx.x] = total;
}

// launch: grid=1, block=64
__global__ void divide(int* R, double* D) {
    R[threadIdx.x] = totals[63 - threadIdx.x] / -4099;
    D[threadIdx.x] = totals[threadIdx.x];
}
