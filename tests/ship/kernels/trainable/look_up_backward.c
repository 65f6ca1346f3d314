#include <stdint.h>

void look_up_backward(const double* d_total, const float* d_y, float slope, const float* bias,
                      const float* gain, const int32_t* ids, const float* table, double* d_bias,
                      float* d_table, int64_t T, int64_t D, int64_t V) {
  for (int64_t i = 0; i < V * D; i++) d_table[i] = 0;
  for (int64_t d = 0; d < D; d++) d_bias[d] = 0;
  for (int64_t t = 0; t < T; t++) {
    for (int64_t d = 0; d < D; d++) {
      const int64_t i = ids[t] * D + d;
      d_table[i] += (table[i] > 0 ? 1.0 : slope) * gain[d] * d_y[t * D + d] + *d_total;
      d_bias[d] += d_y[t * D + d];
    }
  }
}
