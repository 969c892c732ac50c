struct Packet {
    unsigned kind : 3;
    int delta : 11;
    unsigned urgent : 1;
    int level : 17;
};

// launch: grid=1, block=256
__global__ void unpack(const int* I, int* R) {
    Packet p;
    memcpy(&p, I + threadIdx.x, sizeof p);
    p.delta = p.urgent ? p.delta / 3 : p.level % 500;
    p.kind += 5;
    memcpy(R + threadIdx.x, &p, sizeof p);
}
