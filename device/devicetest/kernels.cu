// These are the CUDA forms of the kernels in kernels.go. Run go generate after changing them.

struct Words { unsigned *at; size_t bytes; };
struct Scale { unsigned x, y, z; };

extern "C" __global__ void mix(const unsigned *src, Words dst) {
#pragma unroll 1
    for (size_t i = 0; i < dst.bytes / 4; i++) dst.at[i] = dst.at[i] * 3 + src[i];
}

extern "C" __global__ void fork(Words left, const unsigned *src, Words right) {
#pragma unroll 1
    for (size_t i = 0; i < left.bytes / 4; i++) left.at[i] = src[0] * 3 + right.bytes / 4 + i;
#pragma unroll 1
    for (size_t i = 0; i < right.bytes / 4; i++) right.at[i] = src[0] * 5 + left.bytes / 4 + i;
}

extern "C" __global__ void length(Words src, unsigned *dst) { *dst = (src.bytes + 3) / 4; }

extern "C" __global__ void counted(const unsigned *src, unsigned *dst, unsigned *state) {
#pragma unroll 1
    for (unsigned i = 0; i < 4 * state[0]; i++) dst[i] = src[i];
    state[1] += 1;
}

extern "C" __global__ void scattered(const unsigned *src, Scale by, unsigned bias, const unsigned *, unsigned *dst) {
    *dst = src[0] * by.x + src[1] * by.y + by.z + bias;
}

extern "C" __global__ void first(unsigned *a, const unsigned *b) { *a += *b; }

extern "C" __global__ void second(unsigned *c) { *c = ~*c; }

extern "C" __global__ void none() {}

extern "C" __global__ void grid(unsigned *sums) {
    atomicAdd(&sums[0], 1);
    if ((blockIdx.x | blockIdx.y | blockIdx.z) == 0) {
        atomicAdd(&sums[1], gridDim.x);
        atomicAdd(&sums[2], gridDim.y);
        atomicAdd(&sums[3], gridDim.z);
    }
}

extern "C" __global__ void greedy(unsigned *dst) { dst[255] += 1; }

// markedKernel replaces the constant in the PTX.
extern "C" __global__ void marked(unsigned *cell) { *cell = *cell * 3 + 123456789; }
