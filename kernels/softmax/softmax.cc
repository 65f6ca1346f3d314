#include "kernels/simd.h"
#include "kernels/threads.h"

static void softmax_row(const float* x, float temperature, float* y, int64_t C) {
  const float scale = 1 / simd::exponentiate(x, y, C, simd::largest(x, C), 1 / temperature);
  for (int64_t c = 0; c < C; c++) y[c] *= scale;
}

void softmax(const float* x, float temperature, float* y, int64_t R, int64_t C) {
  threads::for_each(R, 4 * C,
                    [=](int64_t r) { softmax_row(x + r * C, temperature, y + r * C, C); });
}
