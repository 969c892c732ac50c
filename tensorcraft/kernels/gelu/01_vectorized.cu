// y = gelu(x), four floats to a thread. Each load has four times the bytes in flight, which is what memory needs to
// reach its full speed.
__device__ float gelu_of(float x) { return 0.5f * x * (1.0f + erff(x * 0.70710678f)); }

// launch: grid=cdiv(n, 4 * 256), block=256
extern "C" __global__ void gelu(const float* x, float* y, int n) {
    // BEGIN SOLUTION: four elements as one float4, or one by one at the ragged end
    const int first = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (first + 4 <= n) {
        const float4 v = reinterpret_cast<const float4&>(x[first]);
        reinterpret_cast<float4&>(y[first]) = {gelu_of(v.x), gelu_of(v.y), gelu_of(v.z), gelu_of(v.w)};
    } else {
        for (int i = first; i < n; ++i) y[i] = gelu_of(x[i]);
    }
    // END SOLUTION
}
