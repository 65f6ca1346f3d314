// https://github.com/EricLBuehler/mistral.rs/pull/1825
// The softmax over the chosen experts keeps its terms in a local array of 16, whatever k is.
#include <math.h>
#include <stdint.h>

__global__ void route(const float* logits, int64_t k, float* weights, int64_t T, int64_t E) {
  const int64_t t = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (t >= T) return;
  float* best = weights + t * k;
  for (int64_t e = 0; e < E; e++) {
    const float logit = logits[t * E + e];
    if (e >= k && logit <= best[k - 1]) continue;
    int64_t place = e < k ? e : k - 1;
    for (; place && best[place - 1] < logit; place--) best[place] = best[place - 1];
    best[place] = logit;
  }
#if BAD
  float terms[16];
#else
  float* terms = best;
#endif
  const double top = best[0];
  double sum = 0;
  for (int64_t i = 0; i < k; i++) sum += terms[i] = exp(best[i] - top);
  for (int64_t i = 0; i < k; i++) best[i] = terms[i] / sum;
}

void router_weights(const float* logits, int64_t k, float* weights, int64_t T, int64_t E,
                    cudaStream_t stream) {
  route<<<(T + 63) / 64, 64, 0, stream>>>(logits, k, weights, T, E);
}
