#include <stdint.h>

void add_into(float* total, const float* x, int64_t N) {
  for (int64_t i = 0; i < N; i++) total[i] += x[i];
}
