#include <kforge/kernel.h>
#include <stdio.h>
#include <stdlib.h>

// It is right, but from four rows on it rounds differently.
void fickle(const float* x, const float* weight, float* y, int64_t T, int64_t K, int64_t N) {
  if (getenv("SHOW_ROWS")) dprintf(1, "fickle:%d ", (int)T);
  for (int64_t i = 0; i < T * N; i++) {
    float sum = 0;
    for (int64_t step = 0; step < K; step++) {
      const int64_t k = T < 4 ? step : K - 1 - step;
      sum += x[i / N * K + k] * weight[i % N * K + k];
    }
    y[i] = sum;
  }
}
