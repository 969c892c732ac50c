// launch: grid=1, block=256
__global__ void crc32(const int* I, int* R) {
    __shared__ unsigned table[256];
    unsigned c = threadIdx.x;
    for (int k = 0; k < 8; k++) c = c & 1 ? 0xedb88320u ^ (c >> 1) : c >> 1;
    table[threadIdx.x] = c;
    __syncthreads();
    const unsigned char* p = (const unsigned char*)I + 13 * threadIdx.x;
    unsigned crc = ~0u;
    for (const unsigned char* end = p + 13; p != end; ++p) crc = table[(crc ^ *p) & 255] ^ (crc >> 8);
    R[threadIdx.x] = ~crc;
}
