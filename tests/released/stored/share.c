#include <stdint.h>

// The probabilities add up to 1.
void share(const float* p, float gain, float* y, int64_t N) {
  for (int64_t i = 0; i < N; i++) y[i] = gain * p[i];
}
