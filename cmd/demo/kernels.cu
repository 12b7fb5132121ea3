// These are the CUDA forms of the kernels in kernels.wgsl. Run go generate after changing them.

struct Shape { unsigned rows, inner, columns; };
struct Floats { float *at; size_t bytes; };

__device__ inline unsigned invocation() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline unsigned count(Floats f) { return f.bytes / sizeof(float); }

extern "C" __global__ void matmul(const float *x, const float *weights, float *y, Shape shape) {
    unsigned i = invocation(), row = i / shape.columns, column = i % shape.columns;
    if (row >= shape.rows) return;
    float sum = 0;
#pragma unroll 1
    for (unsigned k = 0; k < shape.inner; k++) sum += x[row * shape.inner + k] * weights[k * shape.columns + column];
    y[i] = sum;
}

extern "C" __global__ void bias(Floats weights, Floats y) {
    unsigned i = invocation();
    if (i < count(y)) y.at[i] += weights.at[i % count(weights)];
}

extern "C" __global__ void relu(Floats y) {
    unsigned i = invocation();
    if (i < count(y)) y.at[i] = fmaxf(y.at[i], 0);
}

extern "C" __global__ void softmax(float *y, Shape shape) {
    if (invocation() >= shape.rows) return;
    float *row = y + invocation() * shape.columns, top = row[0], sum = 0;
#pragma unroll 1
    for (unsigned i = 0; i < shape.columns; i++) top = fmaxf(top, row[i]);
#pragma unroll 1
    for (unsigned i = 0; i < shape.columns; i++) sum += row[i] = __expf(row[i] - top);
#pragma unroll 1
    for (unsigned i = 0; i < shape.columns; i++) row[i] /= sum;
}
