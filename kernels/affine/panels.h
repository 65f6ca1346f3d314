// For many tokens, which are bound by arithmetic. A panel of weights is transposed into L1, so that
// each lane has one row of it. Tokens then pass by six at a time, and are read where they are.
//
// PANEL   floats in a panel
// TOKENS  the most tokens that share one transposition
#pragma once

#include "kernels/affine/call.h"

namespace layer {

constexpr int kTileTokens = 6, kVectors = 2, kPanelRows = kVectors * kLanes;
constexpr int kDepth = PANEL / kPanelRows, kBlockRows = 64;
static_assert(kTileTokens * kVectors <= kMostGelus);
static_assert(kDepth % kStep == 0 && kBlockRows % kPanelRows == 0);

typedef Vec Column[kVectors];

// A panel's first row and column, and how many columns it has.
struct Place {
  int64_t n, k, depth;
};

// Four columns of a vector's worth of rows.
SIMD_INLINE void transpose_four(const float* rows, int64_t stride, Column* to, int v) {
  Vec quads[4];
  SIMD_UNROLL
  for (int i = 0; i < 4; i++) {
    quads[i] = gather_quads([&](int group) SIMD_LAMBDA { return rows + (4 * group + i) * stride; });
  }
  const Vec low[] = {pick<0, 1>(quads[0], quads[1]), pick<0, 1>(quads[2], quads[3])};
  const Vec high[] = {pick<2, 3>(quads[0], quads[1]), pick<2, 3>(quads[2], quads[3])};
  to[0][v] = pick<0, 2>(low[0], low[1]), to[1][v] = pick<1, 3>(low[0], low[1]);
  to[2][v] = pick<0, 2>(high[0], high[1]), to[3][v] = pick<1, 3>(high[0], high[1]);
}

inline void pack(const Call& call, Place at, Column* panel) {
  const bool in_place =
      sizeof(W) == sizeof(float) && at.n + kPanelRows <= call.N && at.depth % kStep == 0;
  for (int64_t k = 0; k < at.depth; k += kStep) {
    alignas(kCacheLine) float widened[kPanelRows][kStep];
    for (int r = 0; !in_place && r < kPanelRows; r++) {
      if (at.depth - k < kStep) __builtin_memset(widened[r], 0, sizeof widened[r]);
      dequantise(call.weights(at.n + r, at.k + k), widened[r], min(kStep, at.depth - k));
    }
    const float* rows = in_place ? (const float*)call.weights(at.n, at.k + k) : widened[0];
    const int64_t stride = in_place ? call.K : kStep;
    for (int v = 0; v < kVectors; v++, rows += kLanes * stride) {
      for (int i = 0; i < kStep; i += 4) transpose_four(rows + i, stride, panel + k + i, v);
    }
  }
}

// sums[t] = x[t] * panel, for tokens that are `stride` apart.
template <int kTokens>
void multiply(const float* x, int64_t stride, const Column* panel, int64_t depth, Column* sums,
              const Lookahead& ahead) {
  auto each = [](auto body) SIMD_LAMBDA {
    SIMD_UNROLL
    for (int i = 0; i < kTokens * kVectors; i++) body(i / kVectors, i % kVectors);
  };
  Column sum[kTokens] = {};
  auto step = [&](int64_t k) SIMD_LAMBDA {
    each([&](int t, int v) SIMD_LAMBDA { sum[t][v] += splat(x[t * stride + k]) * panel[k][v]; });
  };
  int64_t k = 0;
  for (; k + kLine <= depth; k += kLine) {
    ahead.fetch(k);
    SIMD_UNROLL
    for (int t = 0; t < kTokens; t++) prefetch(x + (kTokens + t) * stride + k, 1);
#pragma GCC unroll 4
    for (int i = 0; i < kLine; i++) step(k + i);
  }
#pragma GCC unroll 1
  for (; k < depth; k++) step(k);
  each([&](int t, int v) SIMD_LAMBDA { sums[t][v] = sum[t][v]; });
}

// Adds a tile's sums to the bias, or to what the panels on its left gave.
SIMD_INLINE void finish(const Call& call, Place at, Column* sums, int64_t tokens, float* y,
                        int64_t rows) {
  auto each = [&](auto body) SIMD_LAMBDA {
#pragma GCC unroll 1
    for (int64_t t = 0; t < tokens; t++) {
      SIMD_UNROLL
      for (int i = 0; i < kPanelRows; i += kLanes) {
        if (i < rows) body(sums[t][i / kLanes], t, i);
      }
    }
  };
  const float* before = at.k == 0 ? call.bias + at.n : y;
  const int64_t N = call.N, stride = at.k == 0 ? 0 : N;
  each([=](Vec& sum, int64_t t, int i)
           SIMD_LAMBDA { sum += load(before + t * stride + i, rows - i); });
  if (call.with_gelu && at.k + at.depth == call.K) gelu((Vec*)sums, tokens * kVectors);
  each([=](Vec sum, int64_t t, int i) SIMD_LAMBDA { store(y + t * N + i, sum, rows - i); });
}

inline void pass_tokens(const Call& call, int64_t begin, int64_t end, Place at, const Column* panel,
                        Place next) {
  static constexpr decltype(&multiply<1>) kMultiply[kTileTokens] = {
      multiply<1>, multiply<2>, multiply<3>, multiply<4>, multiply<5>, multiply<6>};
  // Tiles of nearly equal sizes, as one of a token or two would wait for its own sums.
  const int64_t tiles = ceil_div(end - begin, kTileTokens);
  const int64_t least = (end - begin) / tiles, larger = (end - begin) % tiles;
  Lookahead ahead(call, next.n, next.k, kPanelRows, tiles);
  for (int64_t i = 0, t = begin; i < tiles; i++, ahead.to_next_tile()) {
    const int64_t tokens = least + (i < larger);
    float* y = call.y + t * call.N + at.n;
    for (int64_t j = 0; j < tokens; j++) {
      for (int n = 0; n < kPanelRows; n += kLine) __builtin_prefetch(y + j * call.N + n, 1);
    }
    Column sums[kTileTokens];
    kMultiply[tokens - 1](call.x + t * call.K + at.k, call.K, panel, at.depth, sums, ahead);
    // With a whole panel's rows, it compiles to no tests.
    const int64_t rows = call.N - at.n;
    rows < kPanelRows ? finish(call, at, sums, tokens, y, rows)
                      : finish(call, at, sums, tokens, y, kPanelRows);
    t += tokens;
  }
}

inline void run_block(const Call& call, int64_t begin, int64_t end, int64_t first_row) {
  const int64_t K = call.K, end_row = min(first_row + kBlockRows, call.N);
  const int64_t most = ceil_div(ceil_div(K, kStep), ceil_div(K, kDepth)) * kStep;
  auto place = [=](int64_t n, int64_t k) { return Place{n, k, min(most, K - k)}; };
  Column panel[kDepth];
  for (Place at = place(first_row, 0), next; at.n < end_row; at = next) {
    // Down, or else right, or else to the next block.
    next = place(at.n + kPanelRows, at.k);
    if (next.n >= end_row)
      next = at.k + most < K ? place(first_row, at.k + most) : place(end_row, 0);
    pack(call, at, panel);
    pass_tokens(call, begin, end, at, panel, next);
  }
}

inline void run_panels(const Call& call) {
  const int64_t parts = ceil_div(call.T, TOKENS), row_blocks = ceil_div(call.N, kBlockRows);
  threads::for_each_balanced(parts * row_blocks, kBlockRows * call.K, [&](int64_t block) {
    const int64_t part = block / row_blocks;
    run_block(call, call.T * part / parts, call.T * (part + 1) / parts,
              block % row_blocks * kBlockRows);
  });
}

}  // namespace layer
