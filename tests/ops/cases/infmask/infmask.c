#include <kforge/kernel.h>
#include <math.h>

// `bias` is an additive attention mask: -infinity hides a key.
void infmask(const float* x, const float* bias, float* lse, int64_t T, int64_t S) {
  for (int64_t t = 0; t < T; t++, x += S, bias += S) {
    float top = -INFINITY, sum = 0;
    for (int64_t s = 0; s < S; s++) {
      const float score = x[s] + bias[s], next = fmaxf(top, score);
      if (!BAD && next == -INFINITY)
        continue;  // BAD: -inf - -inf is NaN when the first key is hidden
      sum = sum * expf(top - next) + expf(score - next), top = next;
    }
    lse[t] = top + logf(sum);
  }
}
