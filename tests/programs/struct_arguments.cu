struct Particle { char tag; double mass; float3 velocity; short hits[3]; };

__device__ __noinline__ Particle collide(Particle p, const Particle& other, int which) {
    p.mass += other.mass;
    p.velocity.y = fmaxf(p.velocity.z, other.velocity.x);
    p.hits[which] += other.tag;
    return p;
}

// launch: grid=1, block=256
__global__ void step(const float* X, const int* I, float* F, int* R, double* D) {
    const int t = threadIdx.x;
    Particle a{char(t % 100), X[t], {X[t + 1], X[t + 2], X[t + 3]}, {1, -2, 3}}, b = a;
    b.tag = I[t] & 63;
    b.mass = 10;
    const Particle c = collide(collide(a, b, t % 3), a, 1);
    F[t] = c.velocity.y;
    D[t] = c.mass;
    R[t] = c.hits[0] + 256 * c.hits[1] + 65536 * c.hits[2];
}
