// launch: grid=1, block=(16, 16), shared=512
__global__ void life(const int* I, int* R) {
    extern __shared__ unsigned char boards[];
    unsigned char *now = boards, *next = boards + 256;
    int x = threadIdx.x, y = threadIdx.y, me = 16 * y + x, history = 0;
    now[me] = I[me] % 3 == 0;
    for (int generation = 0; generation < 12; generation++) {
        __syncthreads();
        int around = -now[me];
        for (int k = 0; k < 9; k++) around += now[(y + k / 3 + 15) % 16 * 16 + (x + k % 3 + 15) % 16];
        next[me] = around == 3 || (around == 2 && now[me]);
        history = 2 * history + next[me];
        unsigned char* old = now; now = next; next = old;
    }
    R[me] = history;
}
