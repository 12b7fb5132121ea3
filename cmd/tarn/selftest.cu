// This is the CUDA form of doctor's kernel. Run go generate after changing it.

extern "C" __global__ void square(const unsigned *x, unsigned *y) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = x[i] * x[i] + 1;
}
