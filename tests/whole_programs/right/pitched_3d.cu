// A volume: cudaMalloc3D, cudaMemset3D, and cudaMemcpy3D into and out of a part of it.
#include "check.h"

const int NX = 10, NY = 6, NZ = 5;

__global__ void addCoordinates(cudaPitchedPtr volume) {
    int x = threadIdx.x, y = threadIdx.y, z = blockIdx.z * blockDim.z + threadIdx.z;
    if (z >= NZ) return;
    char *slice = (char *)volume.ptr + z * volume.pitch * volume.ysize;
    float *row = (float *)(slice + y * volume.pitch);
    row[x] += 100 * z + 10 * y + x;
}

int main() {
    cudaExtent extent = make_cudaExtent(NX * sizeof(float), NY, NZ);
    cudaPitchedPtr volume;
    CUDA_CHECK(cudaMalloc3D(&volume, extent));
    CUDA_CHECK(cudaMemset3D(volume, 0, extent));
    printf("pitch %zu, xsize %zu, ysize %zu\n", volume.pitch, volume.xsize, volume.ysize);

    float seed[2][2][3];
    for (int i = 0; i < 12; i++) seed[i / 6][i / 3 % 2][i % 3] = 1000.0f * (i + 1);
    cudaMemcpy3DParms in = {0};
    in.srcPtr = make_cudaPitchedPtr(seed, 3 * sizeof(float), 3, 2);
    in.dstPtr = volume;
    in.dstPos = make_cudaPos(4 * sizeof(float), 3, 1);
    in.extent = make_cudaExtent(3 * sizeof(float), 2, 2);
    in.kind = cudaMemcpyHostToDevice;
    CUDA_CHECK(cudaMemcpy3D(&in));

    addCoordinates<<<dim3(1, 1, 3), dim3(NX, NY, 2)>>>(volume);

    float result[NZ][NY][NX];
    cudaMemcpy3DParms out = {0};
    out.srcPtr = volume;
    out.dstPtr = make_cudaPitchedPtr(result, NX * sizeof(float), NX, NY);
    out.extent = extent;
    out.kind = cudaMemcpyDeviceToHost;
    CUDA_CHECK(cudaMemcpy3D(&out));

    for (int z = 0; z < NZ; z++) {
        for (int x = 0; x < NX; x++) printf("%6.0f", result[z][4][x]);
        printf("\n");
    }
    CUDA_CHECK(cudaFree(volume.ptr));
    return 0;
}
