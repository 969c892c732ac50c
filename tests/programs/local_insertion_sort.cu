template <typename T, int N, typename Less> __device__ void insertion_sort(T (&items)[N], Less less) {
    for (int i = 1; i < N; ++i) {
        T item = items[i];
        int j = i;
        for (; j > 0 && less(item, items[j - 1]); --j) items[j] = items[j - 1];
        items[j] = item;
    }
}

// launch: grid=2, block=128
__global__ void medians(const float* X, float* F) {
    const int id = blockIdx.x * blockDim.x + threadIdx.x;
    float window[11];
    for (int k = 0; k < 11; ++k) window[k] = X[11 * id + k];
    insertion_sort(window, [](float a, float b) { return fabsf(a) < fabsf(b); });
    F[id] = window[id % 11];
}
