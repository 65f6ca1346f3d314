#include <stdint.h>

void look_up(const float* table, const int32_t* ids, const float* gain, const float* bias,
             float slope, float* y, float* total, float* norm, int32_t* rows, int64_t V, int64_t D,
             int64_t T) {
  double sum = 0, sizes = 0;
  for (int64_t t = 0; t < T; t++) {
    for (int64_t d = 0; d < D; d++) {
      const double x = table[ids[t] * D + d];
      y[t * D + d] = (x > 0 ? x : slope * x) * gain[d] + (bias ? bias[d] : 0);
      sum += x, sizes += __builtin_fabs(x);
    }
  }
  *total = sum, *norm = sizes, *rows = T;
}
