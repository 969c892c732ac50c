// launch: grid=4, block=96
__global__ void histogram(const int* I, int* R, int n) {
    __shared__ unsigned bins[256];
    for (int b = threadIdx.x; b < 256; b += blockDim.x) bins[b] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
        uchar4 v = reinterpret_cast<const uchar4*>(I)[i];
        atomicAdd(&bins[v.x], 1);
        atomicAdd(&bins[(v.y + v.z + v.w) / 3], 2);
    }
    __syncthreads();
    for (int b = threadIdx.x; b < 256; b += blockDim.x) atomicAdd(R + b, bins[b]);
}
