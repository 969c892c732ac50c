enum Op { ADD, SUB, MUL, XOR, ROTATE, NEGATE, SWAP, DIVIDE, COUNT, MIRROR, OPS };

// launch: grid=2, block=128
__global__ void interpret(const int* I, int* R) {
    int id = blockIdx.x * 128 + threadIdx.x;
    unsigned a = I[id], b = id;
    for (int pc = 0; pc < 12; pc++) {
        switch ((unsigned)I[256 + 12 * id + pc] % OPS) {
        case ADD: a += b; break;
        case SUB: b -= a; break;
        case MUL: a *= b | 1; [[fallthrough]];
        case XOR: b ^= a; break;
        case ROTATE: a = __funnelshift_l(a, a, b); break;
        case NEGATE: a = -a; continue;
        case SWAP: { unsigned t = a; a = b; b = t; break; }
        case DIVIDE: b += a / (b % 97 + 1); break;
        case COUNT: b += __popc(a); break;
        case MIRROR: a = __brev(a); break;
        }
        ++b;
    }
    R[id] = a ^ b;
}
