// Texture objects over a CUDA array and over linear memory: address modes, filters and read modes.
#include <initializer_list>

#include "check.h"

const int WIDTH = 4, HEIGHT = 2, SAMPLES = 12;

// Samples along a line that starts at (x, y).
__global__ void sample(cudaTextureObject_t texture, float x, float y, float stepX, float stepY) {
    for (int i = 0; i < SAMPLES; ++i) printf("%7.2f", tex2D<float>(texture, x + i * stepX, y + i * stepY));
    printf("\n");
}

__global__ void gather(cudaTextureObject_t texture) {
    float4 texels = tex2Dgather<float4>(texture, 2.0f, 1.0f, 0);
    printf("gathered %.0f %.0f %.0f %.0f\n", texels.x, texels.y, texels.z, texels.w);
}

__global__ void fetch(cudaTextureObject_t integers, cudaTextureObject_t normalized) {
    for (int i = -1; i <= 3; ++i) {
        char2 raw = tex1Dfetch<char2>(integers, i);
        float2 scaled = tex1Dfetch<float2>(normalized, i);
        printf("%2d: %4d %4d %6.3f %6.3f\n", i, raw.x, raw.y, scaled.x, scaled.y);
    }
}

cudaTextureObject_t create(const cudaResourceDesc &resource, const cudaTextureDesc &settings) {
    cudaTextureObject_t texture;
    CUDA_CHECK(cudaCreateTextureObject(&texture, &resource, &settings, nullptr));
    return texture;
}

void sampleAnArray() {
    const float texels[HEIGHT][WIDTH] = {{16, 32, 64, 128}, {48, 80, 160, 0}};
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeArray;
    CUDA_CHECK(cudaMallocArray(&resource.res.array.array, &format, WIDTH, HEIGHT, cudaArrayTextureGather));
    const size_t row = sizeof(texels[0]);
    CUDA_CHECK(cudaMemcpy2DToArray(resource.res.array.array, 0, 0, texels, row, row, HEIGHT, cudaMemcpyHostToDevice));

    for (auto filter : {cudaFilterModePoint, cudaFilterModeLinear}) {
        for (auto mode : {cudaAddressModeWrap, cudaAddressModeClamp, cudaAddressModeMirror, cudaAddressModeBorder}) {
            for (int normalized : {0, 1}) {
                cudaTextureDesc settings = {};
                settings.addressMode[0] = settings.addressMode[1] = mode;
                settings.filterMode = filter;
                settings.normalizedCoords = normalized;
                settings.borderColor[0] = -16;
                cudaTextureObject_t texture = create(resource, settings);
                float unitX = normalized ? 1.0f / WIDTH : 1.0f, unitY = normalized ? 1.0f / HEIGHT : 1.0f;
                printf("filter %d, mode %d, normalized %d:", filter, mode, normalized);
                sample<<<1, 1>>>(texture, -2.25f * unitX, -0.5f * unitY, 0.75f * unitX, 0.25f * unitY);
                CUDA_CHECK(cudaDeviceSynchronize());
                CUDA_CHECK(cudaDestroyTextureObject(texture));
            }
        }
    }

    cudaTextureDesc settings = {};
    settings.filterMode = cudaFilterModeLinear;
    cudaTextureObject_t texture = create(resource, settings);
    sample<<<1, 1>>>(texture, 2.5f, 0.5f, 0.0013f, 0.0f);  // the weights move in steps of 1/256
    gather<<<1, 1>>>(texture);
    CUDA_CHECK(cudaDeviceSynchronize());
    CUDA_CHECK(cudaDestroyTextureObject(texture));
    CUDA_CHECK(cudaFreeArray(resource.res.array.array));
}

void fetchFromLinearMemory() {
    const char2 texels[] = {{-128, -127}, {0, 1}, {64, 127}};
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear.desc = cudaCreateChannelDesc<char2>();
    resource.res.linear.sizeInBytes = sizeof(texels);
    CUDA_CHECK(cudaMalloc(&resource.res.linear.devPtr, sizeof(texels)));
    CUDA_CHECK(cudaMemcpy(resource.res.linear.devPtr, texels, sizeof(texels), cudaMemcpyHostToDevice));
    cudaTextureDesc asIntegers = {}, asFloats = {};
    asFloats.readMode = cudaReadModeNormalizedFloat;
    fetch<<<1, 1>>>(create(resource, asIntegers), create(resource, asFloats));
    CUDA_CHECK(cudaDeviceSynchronize());
}

int main() {
    sampleAnArray();
    fetchFromLinearMemory();
    return 0;
}
