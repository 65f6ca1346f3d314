// What both ways of multiplying share.
#pragma once

#include "kernels/blocks.h"
#include "kernels/threads.h"

namespace layer {

using namespace simd;

constexpr int kLine = kCacheLine / sizeof(float), kMostGelus = 12;

struct Call {
  const float* x;
  const W* weight;
  const float* bias;
  bool with_gelu;
  float* y;
  int64_t T, K, N;

  // Rows past the last repeat it.
  const W* weights(int64_t n, int64_t k) const { return skip(weight, min(n, N - 1) * K + k); }
};

// One tile's share of the weights that come next. It fetches them a few columns at a time.
struct Lookahead {
  // Those from row n and column k on, `count` rows in all, are shared among `tiles`.
  Lookahead(const Call& call, int64_t n, int64_t k, int64_t count, int64_t tiles)
      : first((const char*)call.weights(n, k)),
        stride(call.K / kColumns<W> * sizeof(W)),
        share(ceil_div(count, tiles)),
        left(count) {}

  SIMD_INLINE void fetch(int64_t k) const {
    const char* line = first + k * sizeof(W) / kColumns<W>;
#pragma GCC unroll 1
    for (int64_t r = min(share, left); r > 0; r--, line += stride) prefetch(line, 1);
  }

  void to_next_tile() { first += share * stride, left -= share; }

  const char* first;
  int64_t stride, share, left;
};

// x * Φ(x), in place. The tail Φ(-a) is e^(-a²/2) times a polynomial in 1 / (1 + 0.35 a), fitted to
// be off by less than one f32 rounding of a would make it. Short loops let their steps overlap.
inline void gelu(Vec* x, int64_t count) {
  Vec tail[kMostGelus];
  auto size = [](Vec value) SIMD_LAMBDA { return (Vec)((Bits)value & 0x7fffffff); };
  for (int64_t i = 0; i < count; i++) {
    // Far out it is cut to 0, before the product could be subnormal and slow.
    tail[i] = exp_nonpositive(size(x[i]) > 12.5f ? splat(-100) : -0.5f * x[i] * x[i]);
  }
  for (int64_t i = 0; i < count; i++) {
    const Vec t = 1 / (1 + 0.35f * size(x[i]));
    Vec series = t * 0.0458360713f - 0.189144696f;
    series = series * t + 0.218339468f;
    series = series * t + 0.00329918549f;
    series = series * t + 0.145436847f;
    series = series * t + 0.136424699f;
    series = series * t + 0.139808496f;
    const Vec below = series * (t * tail[i]);
    x[i] *= x[i] < 0 ? below : 1 - below;
  }
}

}  // namespace layer
