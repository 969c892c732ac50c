// A class for device arrays uploads one element too many.
#include <cstdio>

template <class T>
struct DeviceArray {
    T* data;
    int size;

    explicit DeviceArray(int size) : size(size) { cudaMalloc(&data, size * sizeof(T)); }
    ~DeviceArray() { cudaFree(data); }

    void upload(const T* host) {
        cudaMemcpy(data, host, (size + 1) * sizeof(T), cudaMemcpyHostToDevice);  // finding: out_of_bounds
    }
};

int main() {
    const float host[9] = {};
    DeviceArray<float> array(8);
    array.upload(host);
    puts("uploaded");
}
