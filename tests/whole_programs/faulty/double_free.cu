// A line of the clean-up was duplicated, and its name was not changed.
#include <cstdio>

int main() {
    float *a, *b;
    cudaMalloc(&a, 100 * sizeof(float));
    cudaMalloc(&b, 100 * sizeof(float));
    cudaFree(a);
    cudaFree(a);  // finding: use_after_free
    printf("done\n");
}
