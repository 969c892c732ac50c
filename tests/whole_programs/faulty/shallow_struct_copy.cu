// A struct is copied to the device, but the array that it points to stays on the host.
#include <cstdio>

struct Vector {
    int length;
    float *values;
};

__global__ void scale(Vector *vector, float factor) {
    int i = threadIdx.x;
    if (i < vector->length) vector->values[i] *= factor;  // finding: invalid_pointer
}

int main() {
    Vector vector = {32, new float[32]()};
    Vector *d_vector;
    cudaMalloc(&d_vector, sizeof(Vector));
    cudaMemcpy(d_vector, &vector, sizeof(Vector), cudaMemcpyHostToDevice);
    scale<<<1, 32>>>(d_vector, 2.0f);
    cudaDeviceSynchronize();
    printf("%.1f\n", vector.values[0]);
}
