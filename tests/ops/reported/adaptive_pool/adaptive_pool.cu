// https://github.com/pytorch/pytorch/pull/177040
// A window's start multiplies the output index by the input length in 32 bits, which wraps although
// both tensors are small.
#include <stdint.h>

__global__ void pool(const float* x, int64_t size, float* y, int64_t C, int64_t L) {
  const int64_t at = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= C * size) return;
  const int64_t c = at / size, i = at % size;
  const int64_t start = (BAD ? (int32_t)(i * L) : i * L) / size;
  const int64_t end = ((i + 1) * L + size - 1) / size;
  double sum = 0;
  for (int64_t l = start; l < end; l++) sum += x[c * L + l];
  y[at] = sum / (end - start);
}

void adaptive_pool(const float* x, int64_t size, float* y, int64_t C, int64_t L,
                   cudaStream_t stream) {
  pool<<<(C * size + 127) / 128, 128, 0, stream>>>(x, size, y, C, L);
}
