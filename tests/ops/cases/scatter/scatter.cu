#include <math.h>
#include <stdint.h>

__global__ void add(const float* src, const int32_t* ids, float* total, int64_t N) {
  const int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= N) return;
#if BAD
  total[ids[i]] += src[i];  // threads with equal ids lose each other's updates
#else
  atomicAdd(&total[ids[i]], src[i]);
#endif
}

void scatter(const float* src, const int32_t* ids, float* total, int64_t N, int64_t V,
             cudaStream_t stream) {
  add<<<(N + 63) / 64, 64, 0, stream>>>(src, ids, total, N);
}
