// Conway's Game of Life on a torus, with two buffers that swap roles.
#include <utility>

#include "../check.h"
#include "life.h"

__global__ void generation(const unsigned char *current, unsigned char *next, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    int neighbours = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            if (dx != 0 || dy != 0)
                neighbours += current[(y + dy + height) % height * width + (x + dx + width) % width];
    next[y * width + x] = neighbours == 3 || (neighbours == 2 && current[y * width + x]);
}

Board::Board(int width, int height, const std::vector<unsigned char> &cells) : width_(width), height_(height) {
    CUDA_CHECK(cudaMalloc(&current_, cells.size()));
    CUDA_CHECK(cudaMalloc(&next_, cells.size()));
    CUDA_CHECK(cudaMemcpy(current_, cells.data(), cells.size(), cudaMemcpyHostToDevice));
}

Board::~Board() {
    cudaFree(current_);
    cudaFree(next_);
}

void Board::step() {
    generation<<<dim3((width_ + 7) / 8, (height_ + 7) / 8), dim3(8, 8)>>>(current_, next_, width_, height_);
    CUDA_CHECK(cudaGetLastError());
    std::swap(current_, next_);
}

std::vector<unsigned char> Board::cells() const {
    std::vector<unsigned char> host(width_ * height_);
    CUDA_CHECK(cudaMemcpy(host.data(), current_, host.size(), cudaMemcpyDeviceToHost));
    return host;
}
