#include <stdint.h>

void add_backward(const float* d_y, float scale, float* d_a, float* d_b, int64_t N) {
  for (int64_t i = 0; i < N; i++) d_a[i] = d_y[i], d_b[i] = scale * d_y[i];
}
