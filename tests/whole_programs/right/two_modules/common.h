// What the files share: a template kernel that each instantiates, and the entry point of polynomial.cu.
#pragma once

#include "../check.h"

constexpr int N = 8;

template <typename T>
__global__ void iota(T *data, T first) {
    data[threadIdx.x] = first + threadIdx.x;
}

void applyPolynomial(int *data, int square, int linear, int constant);
void refill(int *data, int first);
