__constant__ float kWeights[3][3] = {{0.05f, 0.1f, 0.06f}, {0.12f, 0.4f}, {0.07f, 0.11f, 0.09f}};

// launch: grid=1, block=(16, 16)
__global__ void Blur(const float* X, float* F) {
  const auto pixel = [=](int y, int x) { return fabsf(X[min(max(y, 0), 15) * 64 + min(max(x, 0), 15)]); };
  float sum = 0.0f;
#pragma unroll 1
  for (int dy = -1; dy <= 1; ++dy)
    for (int dx = -1; dx <= 1; ++dx) sum += kWeights[dy + 1][dx + 1] * pixel(threadIdx.y + dy, threadIdx.x + dx);
  F[threadIdx.y * 16 + threadIdx.x] = sum;
}
