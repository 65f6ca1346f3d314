#include <kforge/kernel.h>
#include <stdio.h>
#include <stdlib.h>

void steady(const float* x, const float* weight, float* y, int64_t T, int64_t K, int64_t N) {
  if (getenv("SHOW_ROWS")) dprintf(1, "steady:%d ", (int)T);
  for (int64_t i = 0; i < T * N; i++) {
    float sum = 0;
    for (int64_t k = 0; k < K; k++) sum += x[i / N * K + k] * weight[i % N * K + k];
    y[i] = sum;
  }
}
