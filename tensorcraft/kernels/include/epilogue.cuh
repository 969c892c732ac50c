// What happens to a sum on its way to memory: activation(alpha * sum + beta * c + bias), in FP32.
#pragma once

#include "functions.cuh"

namespace tc {

enum class Finish { plain, linear, relu, gelu, silu };

template <class T, Finish FINISH>
struct Epilogue {
    const T* c;     // null if there is none
    const T* bias;  // likewise
    float alpha, beta;
    int rows, cols;

    __device__ float operator()(float sum, int row, int col) const {
        if constexpr (FINISH == Finish::plain) {
            return sum;
        } else {
            float x = alpha * sum;
            if (row < rows && col < cols) {
                if (c) x += beta * float(c[size_t(row) * cols + col]);
                if (bias) x += float(bias[col]);
            }
            if constexpr (FINISH == Finish::relu) x = relu(x);
            if constexpr (FINISH == Finish::gelu) x = gelu(x);
            if constexpr (FINISH == Finish::silu) x = silu(x);
            return x;
        }
    }
};

}  // namespace tc
