#include "kernels/elementwise.h"
#include "kernels/threads.h"

using namespace simd;

static void row(const float* y, const float* d_y, float scale, float* d_x, int64_t C) {
  Vec products = {};
  for (int64_t c = 0; c < C; c += kLanes) products += load(y + c, C - c) * load(d_y + c, C - c);
  const float mean = sum(products);
  combine_rows(y, d_y, d_x, C, [=](Vec share, Vec d) { return share * (d - mean) * scale; });
}

void softmax_backward(const float* y, const float* d_y, float temperature, float* d_x, int64_t R,
                      int64_t C) {
  threads::for_each(
      R, 2 * C, [=](int64_t r) { row(y + r * C, d_y + r * C, 1 / temperature, d_x + r * C, C); });
}
