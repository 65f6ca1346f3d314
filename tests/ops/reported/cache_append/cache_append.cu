// https://github.com/vllm-project/vllm/pull/45466
// The copy aligns its 16-byte accesses to the source row, and assumes that the destination row is
// aligned alike.
#include <kforge/kernel.h>

__global__ void copy_rows(const uint16_t* from, uint16_t* to, int64_t D) {
  from += blockIdx.x * D, to += blockIdx.x * D;
  int64_t head = (16 - (uintptr_t)from % 16) % 16 / 2;
  if (head > D || (!BAD && (uintptr_t)(to + head) % 16)) head = D;
  const int64_t vectors = (D - head) / 8;
  for (int64_t i = threadIdx.x; i < head; i += blockDim.x) to[i] = from[i];
  for (int64_t i = threadIdx.x; i < vectors; i += blockDim.x)
    ((uint4*)(to + head))[i] = ((const uint4*)(from + head))[i];
  for (int64_t i = head + 8 * vectors + threadIdx.x; i < D; i += blockDim.x) to[i] = from[i];
}

void cache_append(const kf_bf16* keys, kf_bf16* cache, int64_t position, int64_t T, int64_t D,
                  int64_t S, cudaStream_t stream) {
  copy_rows<<<T, 32, 0, stream>>>((const uint16_t*)keys, (uint16_t*)cache + position * D, D);
}
