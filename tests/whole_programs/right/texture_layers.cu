// The same numbers as a 3D texture, as layers and as the faces of a cubemap.
#include "check.h"

const int SIDE = 2, DEPTH = 6;

__global__ void sample(cudaTextureObject_t volume, cudaTextureObject_t layers, cudaTextureObject_t cube) {
    for (int z = 0; z <= DEPTH; ++z) {
        printf("%6.2f %6.2f\n", tex3D<float>(volume, 1.0f, 0.75f, z), tex2DLayered<float>(layers, 1.0f, 0.75f, z));
    }
    for (int sign = 1; sign >= -1; sign -= 2) {
        printf("%.0f ", texCubemap<float>(cube, 2 * sign, 1, -1));
        printf("%.0f ", texCubemap<float>(cube, 1, 2 * sign, -1));
        printf("%.0f\n", texCubemap<float>(cube, 1, -1, 2 * sign));
    }
}

cudaTextureObject_t create(unsigned arrayFlags, cudaTextureFilterMode filter) {
    float texels[DEPTH * SIDE * SIDE];
    for (int i = 0; i < DEPTH * SIDE * SIDE; ++i) texels[i] = i;
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaMemcpy3DParms copy = {};
    copy.extent = make_cudaExtent(SIDE, SIDE, DEPTH);
    copy.srcPtr = make_cudaPitchedPtr(texels, SIDE * sizeof(float), SIDE, SIDE);
    copy.kind = cudaMemcpyHostToDevice;
    CUDA_CHECK(cudaMalloc3DArray(&copy.dstArray, &format, copy.extent, arrayFlags));
    CUDA_CHECK(cudaMemcpy3D(&copy));

    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeArray;
    resource.res.array.array = copy.dstArray;
    cudaTextureDesc settings = {};
    for (auto &mode : settings.addressMode) mode = cudaAddressModeClamp;
    settings.filterMode = filter;
    settings.normalizedCoords = arrayFlags == cudaArrayCubemap;
    cudaTextureObject_t texture;
    CUDA_CHECK(cudaCreateTextureObject(&texture, &resource, &settings, nullptr));
    return texture;
}

int main() {
    cudaTextureObject_t volume = create(cudaArrayDefault, cudaFilterModeLinear);
    cudaTextureObject_t layers = create(cudaArrayLayered, cudaFilterModeLinear);
    sample<<<1, 1>>>(volume, layers, create(cudaArrayCubemap, cudaFilterModePoint));
    CUDA_CHECK(cudaDeviceSynchronize());
    return 0;
}
