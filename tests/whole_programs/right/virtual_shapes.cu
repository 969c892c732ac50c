// Objects with virtual functions, which one kernel constructs, a second uses and a third deletes.
#include "check.h"

const int N = 6;

struct Shape {
    __device__ virtual float area() const = 0;
    __device__ virtual const char *name() const { return "shape"; }
    __device__ virtual ~Shape() {}
};

struct Square : Shape {
    float side;
    __device__ Square(float side) : side(side) {}
    __device__ float area() const override { return side * side; }
    __device__ const char *name() const override { return "square"; }
};

struct Scaled : Shape {
    Shape *inner;
    __device__ Scaled(Shape *inner) : inner(inner) {}
    __device__ float area() const override { return 2.25f * inner->area(); }
    __device__ ~Scaled() override { delete inner; }
};

__global__ void construct(Shape **shapes) {
    Shape *shape = new Square(threadIdx.x + 1);
    for (int i = 0; i < threadIdx.x % 3; ++i) shape = new Scaled(shape);
    shapes[threadIdx.x] = shape;
}

__global__ void describe(Shape **shapes) {
    for (int i = 0; i < N; ++i) {
        int arguments = printf("%-6s %8.3f", shapes[i]->name(), shapes[i]->area());
        printf(" (%d arguments)\n", arguments);
    }
}

__global__ void destroy(Shape **shapes) { delete shapes[threadIdx.x]; }

int main() {
    Shape **shapes;
    CUDA_CHECK(cudaMalloc(&shapes, N * sizeof(Shape *)));
    construct<<<1, N>>>(shapes);
    describe<<<1, 1>>>(shapes);
    destroy<<<1, N>>>(shapes);
    CUDA_CHECK(cudaDeviceSynchronize());
    CUDA_CHECK(cudaFree(shapes));
    return 0;
}
