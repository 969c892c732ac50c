// A kernel writes a CUDA array through a surface, and another reads it inside and outside its edges.
#include "check.h"

const int WIDTH = 5, HEIGHT = 3;

// The block is larger than the surface, and the writes outside are dropped.
__global__ void fill(cudaSurfaceObject_t surface) {
    int x = threadIdx.x, y = threadIdx.y;
    surf2Dwrite(short(10 * y + x + 1), surface, x * sizeof(short), y, cudaBoundaryModeZero);
}

__global__ void readDiagonal(cudaSurfaceObject_t surface) {
    for (int i = -1; i <= WIDTH; ++i) {
        short clamped = surf2Dread<short>(surface, i * (int)sizeof(short), i, cudaBoundaryModeClamp);
        short zeroed = surf2Dread<short>(surface, i * (int)sizeof(short), i, cudaBoundaryModeZero);
        printf("%2d: %2d %2d\n", i, clamped, zeroed);
    }
}

int main() {
    cudaChannelFormatDesc format = cudaCreateChannelDesc<short>();
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeArray;
    cudaArray_t &array = resource.res.array.array;
    CUDA_CHECK(cudaMallocArray(&array, &format, WIDTH, HEIGHT, cudaArraySurfaceLoadStore));
    cudaSurfaceObject_t surface;
    CUDA_CHECK(cudaCreateSurfaceObject(&surface, &resource));
    fill<<<1, dim3(8, 4)>>>(surface);
    readDiagonal<<<1, 1>>>(surface);
    CUDA_CHECK(cudaDeviceSynchronize());

    short texels[HEIGHT][WIDTH];
    const size_t row = sizeof(texels[0]);
    CUDA_CHECK(cudaMemcpy2DFromArray(texels, row, array, 0, 0, row, HEIGHT, cudaMemcpyDeviceToHost));
    for (auto &values : texels) {
        for (short value : values) printf("%3d", value);
        printf("\n");
    }
    CUDA_CHECK(cudaDestroySurfaceObject(surface));
    CUDA_CHECK(cudaFreeArray(array));
    return 0;
}
