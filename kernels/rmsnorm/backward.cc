#include "kernels/simd.h"
#include "kernels/threads.h"

using namespace simd;

// Writes a row of d_x, and adds the row's share of d_weight to `sums`.
static void row(const float* x, const W* weight, const float* d_y, float eps, float* d_x,
                float* sums, int64_t D) {
  Vec squares = {}, products = {};
  for (int64_t d = 0; d < D; d += kLanes) {
    const Vec value = load(x + d, D - d);
    squares += value * value;
    products += load(d_y + d, D - d) * load(weight + d, D - d) * value;
  }
  const float scale = 1 / __builtin_sqrtf(sum(squares) / D + eps);
  const float along = sum(products) * scale / D;
  for (int64_t d = 0; d < D; d += kLanes) {
    const Vec normal = load(x + d, D - d) * scale, incoming = load(d_y + d, D - d);
    store(d_x + d, (incoming * load(weight + d, D - d) - normal * along) * scale, D - d);
    store(sums + d, load(sums + d, D - d) + incoming * normal, D - d);
  }
}

// The parts do not depend on the number of threads, and so neither does the result.
void rmsnorm_backward(const float* x, const W* weight, const float* d_y, float eps, float* d_x,
                      W* d_weight, float* partial, int64_t T, int64_t D) {
  const int64_t parts = min(ceil_div(T, 8), 64);
  threads::for_each(parts, T / parts * 2 * D, [=](int64_t part) {
    float* sums = partial + part * D;
    for (int64_t d = 0; d < D; d++) sums[d] = 0;
    for (int64_t t = T * part / parts; t < T * (part + 1) / parts; t++) {
      row(x + t * D, weight, d_y + t * D, eps, d_x + t * D, sums, D);
    }
  });
  threads::split(D, parts, [=](int64_t begin, int64_t end) {
    for (int64_t part = 1; part < parts; part++) {
      for (int64_t d = begin; d < end; d++) partial[d] += partial[part * D + d];
    }
    for (int64_t d = begin; d < end; d++) kf_store(d_weight + d, partial[d]);
  });
}
