// https://github.com/huggingface/candle/pull/3271
// The bitonic sort asks for one thread for each padded column, which is more than a block may have
// above 1,024 columns.
#include <stdint.h>

// Orders each place i with place i ^ mask. Places past the end count as largest, so they never
// move.
__device__ void exchange(const float* x, int32_t* order, int64_t C, int64_t mask) {
  for (int64_t i = threadIdx.x; i < C; i += blockDim.x) {
    const int64_t j = i ^ mask;
    if (j < i || j >= C) continue;
    const int32_t a = order[i], b = order[j];
    if (x[a] > x[b] || (x[a] == x[b] && a > b)) order[i] = b, order[j] = a;
  }
  __syncthreads();
}

__global__ void bitonic(const float* x, int32_t* order, int64_t C) {
  x += blockIdx.x * C, order += blockIdx.x * C;
  for (int64_t i = threadIdx.x; i < C; i += blockDim.x) order[i] = i;
  __syncthreads();
  for (int64_t sorted = 1; sorted < C; sorted *= 2) {
    exchange(x, order, C, 2 * sorted - 1);
    for (int64_t gap = sorted / 2; gap; gap /= 2) exchange(x, order, C, gap);
  }
}

void argsort_rows(const float* x, int32_t* order, int64_t R, int64_t C, cudaStream_t stream) {
  int64_t threads = 1;
  while (threads < C && (BAD || threads < 256)) threads *= 2;
  bitonic<<<R, threads, 0, stream>>>(x, order, C);
}
