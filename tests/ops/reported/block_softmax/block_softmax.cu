// https://github.com/ggml-org/llama.cpp/pull/26385
// Two block reductions use the same shared slots, with no barrier between the first one's reads and
// the second one's writes.
#include <math.h>
#include <stdint.h>

template <bool kMax>
__device__ double over_warp(double value) {
  for (int step = 16; step; step /= 2) {
    const double other = __shfl_xor_sync(~0u, value, step);
    value = kMax ? fmax(value, other) : value + other;
  }
  return value;
}

template <bool kMax>
__device__ double over_block(double value, double* slots) {
  value = over_warp<kMax>(value);
  if (blockDim.x == 32) return value;
  const unsigned lane = threadIdx.x % 32;
  if (lane == 0) slots[threadIdx.x / 32] = value;
  __syncthreads();
  return over_warp<kMax>(lane < blockDim.x / 32 ? slots[lane] : kMax ? -INFINITY : 0);
}

__global__ void rows(const float* x, float* y, int64_t C) {
  __shared__ double slots[8];
  x += blockIdx.x * C, y += blockIdx.x * C;
  double top = -INFINITY, sum = 0;
  for (int64_t c = threadIdx.x; c < C; c += blockDim.x) top = fmax(top, (double)x[c]);
  top = over_block<true>(top, slots);
  for (int64_t c = threadIdx.x; c < C; c += blockDim.x) sum += exp(x[c] - top);
  if (!BAD) __syncthreads();
  sum = over_block<false>(sum, slots);
  for (int64_t c = threadIdx.x; c < C; c += blockDim.x) y[c] = exp(x[c] - top) / sum;
}

void block_softmax(const float* x, float* y, int64_t R, int64_t C, cudaStream_t stream) {
  int threads = 32;
  while (threads < C && threads < 256) threads *= 2;
  rows<<<R, threads, 0, stream>>>(x, y, C);
}
