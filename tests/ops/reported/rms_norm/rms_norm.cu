// https://github.com/flashinfer-ai/flashinfer/pull/3879
// The block's sum rounds the number of warps down, so it loses a last warp that is not full.
#include <math.h>
#include <stdint.h>

// Each thread takes eight neighbouring columns at a time.
__global__ void __launch_bounds__(1024)
    normalise(const float* x, const float* weight, float eps, float* y, int64_t D) {
  __shared__ double partial[32];
  x += blockIdx.x * D, y += blockIdx.x * D;
  double squares = 0;
  for (int64_t d = 8 * threadIdx.x; d < D; d += 8 * blockDim.x)
    for (int i = 0; i < 8; i++) squares += (double)x[d + i] * x[d + i];

  const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const unsigned live = min(32u, blockDim.x - 32 * warp), mask = ~0u >> (32 - live);
  for (unsigned step = 16; step; step /= 2) {
    const bool paired = lane + step < live;
    const double other = __shfl_sync(mask, squares, paired ? lane + step : lane);
    if (paired) squares += other;
  }
  if (lane == 0) partial[warp] = squares;
  __syncthreads();

  const unsigned warps = (blockDim.x + (BAD ? 0 : 31)) / 32;
  double total = 0;
  for (unsigned w = 0; w < warps; w++) total += partial[w];
  const double scale = 1 / sqrt(total / D + eps);
  for (int64_t d = 8 * threadIdx.x; d < D; d += 8 * blockDim.x)
    for (int i = 0; i < 8; i++) y[d + i] = x[d + i] * scale * weight[d + i];
}

void rms_norm(const float* x, const float* weight, float eps, float* y, int64_t T, int64_t D,
              cudaStream_t stream) {
  const int threads = D / 8 < 128 ? 128 : D / 8 > 1024 ? 1024 : D / 8;
  normalise<<<T, threads, 0, stream>>>(x, weight, eps, y, D);
}
