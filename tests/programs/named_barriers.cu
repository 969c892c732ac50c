// One warp produces, and two consume.
#define ARRIVE(name) asm volatile("bar.arrive " #name ", 96;" ::: "memory")
#define WAIT(name) asm volatile("bar.sync " #name ", 96;" ::: "memory")

// launch: grid=1, block=96
__global__ void relay(const int* I, int* R) {
    __shared__ int box[32];
    for (int round = 0; round < 4; ++round) {
        if (threadIdx.x >= 64) {
            if (round) WAIT(2);
            box[threadIdx.x % 32] = I[32 * round + threadIdx.x];
            ARRIVE(1);
        } else {
            WAIT(1);
            R[64 * round + threadIdx.x] = box[threadIdx.x * 3 % 32];
            if (round < 3) ARRIVE(2);
        }
    }
}
