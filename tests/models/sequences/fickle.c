#include <kforge/kernel.h>
#include <stdio.h>
#include <stdlib.h>

// It is right, but for more rows than `most` it rounds differently.
void fickle(const float* x, const float* weight, int64_t most, float* y, int64_t T, int64_t K,
            int64_t N) {
  if (getenv("SHOW_ROWS")) dprintf(1, "fickle:%d ", (int)T);
  for (int64_t i = 0; i < T * N; i++) {
    float sum = 0;
    for (int64_t step = 0; step < K; step++) {
      const int64_t k = T <= most ? step : K - 1 - step;
      sum += x[i / N * K + k] * weight[i % N * K + k];
    }
    y[i] = sum;
  }
}
