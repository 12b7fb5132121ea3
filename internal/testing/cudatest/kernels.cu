// These kernels serve the tests and benchmarks of the CUDA backend. Run go generate after changing them.

extern "C" __global__ void add(unsigned *dst, unsigned term) { dst[blockIdx.x * blockDim.x + threadIdx.x] += term; }

extern "C" __global__ void store(unsigned long long *dst, unsigned long long value) { *dst = value; }

extern "C" __global__ void fault() { __trap(); }

// spin takes so many nanoseconds, and then writes one more than it reads.
extern "C" __global__ void spin(const unsigned *src, unsigned *dst, unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
    *dst = *src + 1;
}
