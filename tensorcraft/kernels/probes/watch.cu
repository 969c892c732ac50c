// Watches the clock for a while and adds up the jumps in it. A GPU runs one process at a time, so a jump means
// that another had its turn. Idle processes take no turns, and a container cannot hide a busy one.
constexpr unsigned long long LONGEST_TICK = 50000;  // nanoseconds; the clock itself ticks far more finely

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void watch(unsigned long long duration, unsigned long long* absent) {
    const unsigned long long start = nanoseconds();
    unsigned long long missed = 0;
    for (unsigned long long last = start; last - start < duration;) {
        const unsigned long long now = nanoseconds();
        if (now - last > LONGEST_TICK) missed += now - last;
        last = now;
    }
    *absent = missed;
}
