// https://github.com/huggingface/kernels-community/pull/680
// A block's quantisation scale has no floor, so a block of zeros is divided by zero.
#include <kforge/kernel.h>
#include <math.h>

__global__ void rescale(const float* x, kf_f16* y, float* scale) {
  const int64_t base = (int64_t)blockIdx.x * 128;
  float largest = 0;
  for (int i = threadIdx.x; i < 128; i += 32) largest = fmaxf(largest, fabsf(x[base + i]));
  for (int step = 16; step; step /= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, step));
  const float unit = BAD ? largest / 448 : fmaxf(largest / 448, 1e-12f);
  for (int i = threadIdx.x; i < 128; i += 32) kf_store(y + base + i, x[base + i] / unit);
  if (threadIdx.x == 0) scale[blockIdx.x] = unit;
}

void block_scale(const float* x, kf_f16* y, float* scale, int64_t G, cudaStream_t stream) {
  rescale<<<G, 32, 0, stream>>>(x, y, scale);
}
