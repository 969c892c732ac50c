// The last thread reads one element past the input.
#pragma once

template <typename T>
__global__ void forwardDifference(const T *in, T *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i + 1] - in[i];  // finding: out_of_bounds
}
