// A main() in plain C++, whose kernel is in another file, and whose static object frees device memory at exit.
#include <cuda_runtime.h>

#include <iostream>

#include "life.h"

int main() {
    const int width = 13, height = 9;
    std::vector<unsigned char> start(width * height, 0);
    const int glider[5][2] = {{1, 0}, {2, 1}, {0, 2}, {1, 2}, {2, 2}};
    for (const auto &cell : glider) start[cell[1] * width + cell[0]] = 1;

    static Board board(width, height, start);
    for (int generation = 0; generation < 18; generation++) board.step();
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;

    std::vector<unsigned char> cells = board.cells();
    for (int y = 0; y < height; y++) {
        for (int x = 0; x < width; x++) std::cout << (cells[y * width + x] ? '#' : '.');
        std::cout << '\n';
    }
    return 0;
}
