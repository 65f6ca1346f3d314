#include "kernels/simd.h"
#include "kernels/threads.h"

using namespace simd;

static void normalise(const float* x, const W* weight, float eps, float* y, int64_t D) {
  Vec squares = {};
  for (int64_t d = 0; d < D; d += kLanes) {
    const Vec value = load(x + d, D - d);
    squares += value * value;
  }
  const float scale = 1 / __builtin_sqrtf(sum(squares) / D + eps);
  for (int64_t d = 0; d < D; d += kLanes) {
    store(y + d, load(x + d, D - d) * scale * load(weight + d, D - d), D - d);
  }
}

void rmsnorm(const float* x, const W* weight, float eps, float* y, int64_t T, int64_t D) {
  threads::for_each(T, D, [=](int64_t t) { normalise(x + t * D, weight, eps, y + t * D, D); });
}
