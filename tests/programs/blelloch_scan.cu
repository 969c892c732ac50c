#define N 256
#define PAD(i) ((i) + ((i) >> 5))
// launch: grid=1, block=128
__global__ void prescan(const int *I, int *R)
{
    __shared__ int temp[PAD(N)];
    int t = threadIdx.x, offset = 1;
    temp[PAD(2*t)] = I[2*t] % 1000;
    temp[PAD(2*t+1)] = I[2*t+1] % 1000;
    for (int d = N >> 1; d > 0; d >>= 1, offset *= 2) {
        __syncthreads();
        if (t < d) temp[PAD(offset*(2*t+2)-1)] += temp[PAD(offset*(2*t+1)-1)];
    }
    if (t == 0) temp[PAD(N-1)] = 0;
    for (int d = 1; d < N; d *= 2) {
        offset >>= 1;
        __syncthreads();
        if (t < d) {
            int a = PAD(offset*(2*t+1)-1), b = PAD(offset*(2*t+2)-1), left = temp[a];
            temp[a] = temp[b];
            temp[b] += left;
        }
    }
    __syncthreads();
    R[t] = temp[PAD(t)];
    R[t+128] = temp[PAD(t+128)];
}
