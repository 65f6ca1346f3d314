#include <math.h>
#include <stdint.h>

__global__ void scale_rows(const float* x, const float* g, float* y, int width) {
#if BAD
  const int base = blockIdx.x * width;  // wraps once T * D passes 2^31
#else
  const int64_t base = (int64_t)blockIdx.x * width;
#endif
  for (int d = threadIdx.x; d < width; d += blockDim.x) y[base + d] = x[base + d] * g[d];
}

void rowoffset(const float* x, const float* g, float* y, int64_t T, int64_t D,
               cudaStream_t stream) {
  scale_rows<<<T, 64, 0, stream>>>(x, g, y, D);
}
