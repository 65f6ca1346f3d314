// For a few tokens, which are bound by reading the weights. A register tile is three tokens by four
// rows, and its lanes run along K, so nothing is copied.
//
// FEW_TOKENS  the most that go this way
#pragma once

#include "kernels/affine/call.h"

namespace layer {

constexpr int kDotTokens = 3, kDotRows = 4, kDotBlock = 16;

// sums[t * kDotBlock + r] = x[t] . w[r]
template <int kTokens, class Weight>
void dots(const float* x, const Weight* w, int64_t K, float* sums, const Lookahead& ahead) {
  Vec sum[kTokens][kDotRows] = {};
  for (int64_t line = 0; line < K; line += kLine) {
    ahead.fetch(line);
    SIMD_UNROLL
    for (int i = 0; i < kLine; i += kLanes) {
      SIMD_UNROLL
      for (int r = 0; r < kDotRows; r++) {
        const Vec row = load(w + r * K + line + i);
        SIMD_UNROLL
        for (int t = 0; t < kTokens; t++) sum[t][r] += load(x + t * K + line + i) * row;
      }
    }
  }
  SIMD_UNROLL
  for (int t = 0; t < kTokens; t++) store(sums + t * kDotBlock, simd::sums(sum[t]));
}

template <class Weight>
void dot_block(const Call& call, const Weight* weight, int64_t first) {
  const int64_t T = call.T, K = call.K;
  float sums[FEW_TOKENS][kDotBlock];
  for (int r = 0; r < kDotBlock; r += kDotRows) {
    Lookahead ahead(call, first + r + 2 * kDotRows, 0, kDotRows, ceil_div(T, kDotTokens));
    for (int64_t t = 0; t < T; t += kDotTokens, ahead.to_next_tile()) {
      auto* tile = T - t == 1 ? dots<1, Weight> : T - t == 2 ? dots<2, Weight> : dots<3, Weight>;
      tile(call.x + t * K, weight + (first + r) * K, K, sums[t] + r, ahead);
    }
  }
  for (int64_t t = 0; t < T; t++) {
    for (int r = 0; r < kDotBlock; r += kLanes) {
      Vec total = load(sums[t] + r) + load(call.bias + first + r);
      if (call.with_gelu) gelu(&total, 1);
      store(call.y + t * call.N + first + r, total);
    }
  }
}

// False if the call is not for this.
template <class Weight = W>
bool try_dots(const Call& call) {
  if constexpr (!kIsBlock<Weight>) {
    if (call.T > FEW_TOKENS || call.K % kLine != 0 || call.N % kDotBlock != 0) return false;
    threads::for_each(call.N / kDotBlock, kDotBlock * call.K,
                      [&](int64_t i) { dot_block<Weight>(call, call.weight, i * kDotBlock); });
  }
  return !kIsBlock<Weight>;
}

}  // namespace layer
