// An image with padded rows: cudaMallocPitch, cudaMemset2D, and cudaMemcpy2D of the whole and of a window.
#include "check.h"

#define WIDTH 37
#define HEIGHT 21

__global__ void blur(const unsigned char *in, size_t inPitch, int *out, size_t outPitch) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= WIDTH - 1 || y >= HEIGHT - 1) return;
    int sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) sum += in[(y + dy) * inPitch + x + dx];
    int *row = (int *)((char *)out + y * outPitch);
    row[x] = sum / 9;
}

int main() {
    unsigned char image[HEIGHT][WIDTH];
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++) image[y][x] = (x * x + 13 * y) % 256;

    unsigned char *d_in;
    int *d_out;
    size_t inPitch, outPitch;
    CUDA_CHECK(cudaMallocPitch(&d_in, &inPitch, WIDTH, HEIGHT));
    CUDA_CHECK(cudaMallocPitch(&d_out, &outPitch, WIDTH * sizeof(int), HEIGHT));
    printf("pitches: %zu and %zu\n", inPitch, outPitch);
    CUDA_CHECK(cudaMemcpy2D(d_in, inPitch, image, WIDTH, WIDTH, HEIGHT, cudaMemcpyHostToDevice));
    CUDA_CHECK(cudaMemset2D(d_out, outPitch, 0xff, WIDTH * sizeof(int), HEIGHT));

    dim3 block(16, 16);
    dim3 grid((WIDTH + 15) / 16, (HEIGHT + 15) / 16);
    blur<<<grid, block>>>(d_in, inPitch, d_out, outPitch);

    int result[HEIGHT][WIDTH];
    CUDA_CHECK(cudaMemcpy2D(result, sizeof(result[0]), d_out, outPitch, sizeof(result[0]), HEIGHT,
                            cudaMemcpyDeviceToHost));
    long checksum = 0;
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++) checksum += (long)result[y][x] * (x + y + 1);
    printf("checksum %ld\n", checksum);

    int corner[3][4];
    char *start = (char *)d_out + (HEIGHT - 3) * outPitch + (WIDTH - 4) * sizeof(int);
    CUDA_CHECK(cudaMemcpy2D(corner, sizeof(corner[0]), start, outPitch, sizeof(corner[0]), 3, cudaMemcpyDeviceToHost));
    for (auto &row : corner) printf("%4d %4d %4d %4d\n", row[0], row[1], row[2], row[3]);

    CUDA_CHECK(cudaFree(d_in));
    CUDA_CHECK(cudaFree(d_out));
    return 0;
}
