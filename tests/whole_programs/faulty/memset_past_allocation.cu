// A memset starts in the middle of an array, but has the whole array's size.
#include <cstdio>

int main() {
    int n = 100, *data;
    cudaMalloc(&data, n * sizeof(int));
    cudaMemset(data + n / 2, 0, n * sizeof(int));  // finding: out_of_bounds
    printf("cleared the second half\n");
    cudaFree(data);
}
