// https://github.com/NVIDIA/TensorRT-Model-Connect/pull/1157
// On a tie the tree keeps the candidate in the lower slot, which need not be the one with the lower
// index.
#include <math.h>
#include <stdint.h>

constexpr int kThreads = 256;

__global__ void pick(const float* logits, int32_t* token, int64_t V) {
  __shared__ float values[kThreads];
  __shared__ int32_t places[kThreads];
  logits += blockIdx.x * V;
  const int me = threadIdx.x;
  float value = -INFINITY;
  int32_t place = me < V ? me : INT32_MAX;
  for (int64_t v = me; v < V; v += kThreads)
    if (logits[v] > value) value = logits[v], place = v;
  values[me] = value, places[me] = place;
  for (int gap = kThreads / 2; gap; gap /= 2) {
    __syncthreads();
    if (me >= gap) continue;
    const int other = me + gap;
    const bool earlier = values[other] == values[me] && places[other] < places[me];
    if (values[other] > values[me] || (!BAD && earlier))
      values[me] = values[other], places[me] = places[other];
  }
  if (me == 0) token[blockIdx.x] = places[0];
}

void greedy_token(const float* logits, int32_t* token, int64_t B, int64_t V, cudaStream_t stream) {
  pick<<<B, kThreads, 0, stream>>>(logits, token, V);
}
