// These are the CUDA forms of the kernels in cell.go. Run go generate after changing them.

struct Terms { unsigned src, dst, plus, unused; };
struct Words { unsigned *at; size_t bytes; };

extern "C" __global__ void affine(Terms terms, const unsigned *src, Words dst) {
#pragma unroll 1
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < dst.bytes / 4; i += gridDim.x * blockDim.x)
        dst.at[i] = terms.src * src[i] + terms.dst * dst.at[i] + terms.plus;
}

extern "C" __global__ void planted(unsigned *dst) { *dst = 0; }
