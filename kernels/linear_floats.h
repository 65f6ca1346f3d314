// Floating-point arithmetic for linear.h: f32 for every weight type and CPU, and pairs of bf16.
#pragma once

#include "kernels/linear_tiles.h"

namespace linear {

#if defined(W_IS_Q8_0) || defined(W_IS_Q4_0)
// A block's products are summed first, and then scaled.
struct FloatDots {
  static constexpr int kSpan = kStep, kRows = 4, kTotals = 4;
  typedef Vec Span[kStepVectors];
  struct Weights {
    Vec values[4][kStepVectors], scales[4];
  };

  static void pack(const float* x, Span& span) { __builtin_memcpy(span, x, sizeof span); }

  static SIMD_INLINE Weights unpack(const W* const* rows, int64_t first) {
    Weights weights;
    SIMD_UNROLL
    for (int r = 0; r < 4; r++) {
      SIMD_UNROLL
      for (int v = 0; v < kStepVectors; v++) weights.values[r][v] = unscaled(rows[r] + first, v);
      weights.scales[r] = scale_of(rows[r] + first);
    }
    return weights;
  }

  static SIMD_INLINE void add(Vec* total, const Weights& weights, const Span& x) {
    Vec sum[4];
    // Unsettled, either of the first two products could be fused with their sum.
    SIMD_UNROLL
    for (int r = 0; r < 4; r++) sum[r] = settled(weights.values[r][0] * x[0]);
    SIMD_UNROLL
    for (int i = 4; i < 4 * kStepVectors; i++) {
      sum[i % 4] += weights.values[i % 4][i / 4] * x[i / 4];
    }
    SIMD_UNROLL
    for (int r = 0; r < 4; r++) total[r] += sum[r] * weights.scales[r];
  }

  static SIMD_INLINE Quad results(const Vec* total) { return sums(total); }
};
#else
// Twelve vectors of weights, three totals and a vector of x are what 16 registers hold.
struct FloatDots {
  static constexpr int kVectors = 4, kSpan = kVectors * kLanes, kRows = 3, kTotals = kRows;
  typedef Vec Span[kVectors];
  struct Weights {
    Vec values[kRows][kVectors];
  };

  static void pack(const float* x, Span& span) {
    for (int v = 0; v < kVectors; v += 2) {
      const Vec a = load(x + v * kLanes), b = load(x + (v + 1) * kLanes);
#if defined(W_IS_BF16)
      span[v] = every_other<0>(a, b), span[v + 1] = every_other<1>(a, b);
#else
      span[v] = a, span[v + 1] = b;
#endif
    }
  }

  static SIMD_INLINE Weights unpack(const W* const* rows, int64_t first) {
    Weights weights;
    SIMD_UNROLL
    for (int i = 0; i < kRows * kVectors; i++) {
      const int r = i / kVectors, v = i % kVectors;
#if defined(W_IS_BF16)
      // The even columns, and then the odd ones, take one instruction each.
      const Bits pairs = read<Bits>(rows[r] + first + v / 2 * 2 * kLanes);
      weights.values[r][v] = (Vec)(v % 2 ? pairs & 0xffff0000 : pairs << 16);
#else
      weights.values[r][v] = load(rows[r] + first + v * kLanes);
#endif
    }
    return weights;
  }

  static SIMD_INLINE void add(Vec* total, const Weights& weights, const Span& x) {
    Vec sum[kRows] = {total[0], total[1], total[2]};
    SIMD_UNROLL
    for (int i = 0; i < kRows * kVectors; i++) {
      const int r = i % kRows, v = i / kRows;
      sum[r] += weights.values[r][v] * x[v];
    }
    SIMD_UNROLL
    for (int r = 0; r < kRows; r++) total[r] = sum[r];
  }

  static SIMD_INLINE Quad results(const Vec* total) {
    const Vec four[] = {total[0], total[1], total[2], total[2]};
    return sums(four);
  }
};
#endif

// Tiles::multiply() for formats whose sums need no scale.
template <int kWords, class Panel, class Add>
SIMD_INLINE void multiply_steps(const Panel& panel, const TileRow* x, int64_t steps, TileRow* total,
                                const Lookahead& ahead, Add add) {
  TileRow sum[TILE_ROWS];
  for_each_register<TILE_ROWS>([&](int r, int v) SIMD_LAMBDA { sum[r][v] = total[r][v]; });
  for (int64_t step = 0; step < steps; step++) {
    ahead.fetch(step);
    accumulate<kWords>(sum, panel, x, step * kWords, add);
  }
  for_each_register<TILE_ROWS>([&](int r, int v) SIMD_LAMBDA { total[r][v] = sum[r][v]; });
}

struct FloatTiles {
  static constexpr int kWords = kStep;

  static void pack(const TileRow (&columns)[kStep], TileRow* words) {
    __builtin_memcpy(words, columns, sizeof columns);
  }

  static SIMD_INLINE void convert(const W* weight, int64_t count, float* words) {
    if (count % kStep) __builtin_memset(words + count / kStep * kStep, 0, kStep * sizeof(float));
    dequantise(weight, words, count);
  }

  static SIMD_INLINE void multiply(const Panel<FloatTiles>& panel, const TileRow* x, int64_t steps,
                                   TileRow* total, const Lookahead& ahead) {
    multiply_steps<kWords>(panel, x, steps, total, ahead,
                           [](Vec sum, Vec a, Vec b) SIMD_LAMBDA { return sum + a * b; });
  }
};

#if defined(W_IS_BF16) && defined(__AVX512BF16__)
#define LINEAR_HAS_BF16

// A word is two columns. The instruction sums in f32, at twice the rate of f32 multiply-adds.
struct Bf16Tiles {
  static constexpr int kWords = kStep / 2;

  static void pack(const TileRow (&columns)[kStep], TileRow* words) {
    // To nearest, ties to even, in the high half.
    auto rounded = [](Vec value) {
      const Bits bits = (Bits)value;
      return value == value ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;
    };
    for (int i = 0; i < kWords; i++) {
      for (int v = 0; v < TILE_VECTORS; v++) {
        const Bits low = rounded(columns[2 * i][v]), high = rounded(columns[2 * i + 1][v]);
        words[i][v] = (Vec)(low >> 16 | (high & 0xffff0000));
      }
    }
  }

  static SIMD_INLINE void convert(const W* weight, int64_t count, float* words) {
    for (; count >= kStep; count -= kStep, weight += kStep, words += kWords) {
      store(words, read<Vec>(weight));
    }
    if (count == 0) return;
    store(words, Vec{});
    __builtin_memcpy(words, weight, count * sizeof(W));
  }

  static SIMD_INLINE void multiply(const Panel<Bf16Tiles>& panel, const TileRow* x, int64_t steps,
                                   TileRow* total, const Lookahead& ahead) {
    multiply_steps<kWords>(panel, x, steps, total, ahead, [](Vec sum, Vec a, Vec b) SIMD_LAMBDA {
      asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
      return sum;
    });
  }
};
#endif

}  // namespace linear
