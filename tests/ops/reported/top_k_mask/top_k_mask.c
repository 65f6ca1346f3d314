// https://github.com/flashinfer-ai/flashinfer/pull/1050
// The bisection for the k-th largest logit starts below the row's minimum, so it never ends if a
// logit is -infinity.
#include <kforge/kernel.h>
#include <math.h>
#include <stdbool.h>

// The infinities become finite doubles beyond every f32, which keeps the order.
static double key(float logit) { return BAD ? logit : fmin(fmax(logit, -1e39), 1e39); }

void top_k_mask(const float* x, int64_t k, bool* keep, int64_t R, int64_t V) {
  for (int64_t r = 0; r < R; r++, x += V, keep += V) {
    double low = INFINITY, high = -INFINITY;
    for (int64_t v = 0; v < V; v++) low = fmin(low, key(x[v])), high = fmax(high, key(x[v]));
    low -= 1 + fabs(low);
    // The k-th largest lies in (low, high]. Halve that until it holds one value.
    for (;;) {
      const double middle = (low + high) / 2;
      double first = INFINITY, last = -INFINITY;
      int64_t above = 0;
      for (int64_t v = 0; v < V; v++) {
        const double value = key(x[v]);
        above += value > middle;
        if (value > low && value < first) first = value;
        if (value <= high && value > last) last = value;
      }
      if (first == last) break;
      if (above >= k) {
        low = middle;
      } else {
        high = middle;
      }
    }
    for (int64_t v = 0; v < V; v++) keep[v] = key(x[v]) > low;
  }
}
