// Run go generate after changing this file.

extern "C" __global__ void attend(const unsigned *last, const unsigned *recalled, unsigned *row, unsigned token) {
	unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
	row[i] = last[i] * 1664525u + (recalled[(i + token) & 1023u] >> 7) + token + i;
}
