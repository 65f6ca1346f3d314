// https://github.com/tensorflow/tensorflow/issues/24566
// Taking the larger of x and alpha * x picks the wrong branch once alpha is above 1.
#include <kforge/kernel.h>
#include <math.h>

void leaky_relu(const float* x, float alpha, float* y, int64_t N) {
  for (int64_t i = 0; i < N; i++) {
#if BAD
    y[i] = fmaxf(x[i], alpha * x[i]);
#else
    y[i] = x[i] >= 0 ? x[i] : alpha * x[i];
#endif
  }
}
