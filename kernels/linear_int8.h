// Integer arithmetic for linear.h: q8_0 and q4_0 weights times int8 activations, on AVX2 and
// AVX-512. A block's sum is exact, and is then scaled in f32.
//
// The instructions are inline assembly, which is the same at each width and for each compiler.
#pragma once

#include "kernels/linear_tiles.h"

#if (defined(W_IS_Q8_0) || defined(W_IS_Q4_0)) && \
    (defined(__AVX512BW__) || (defined(__AVX2__) && !defined(__AVX512F__)))
#define LINEAR_HAS_INT8

namespace linear {

typedef int8_t Bytes __attribute__((vector_size(4 * kLanes)));
typedef int16_t Shorts __attribute__((vector_size(4 * kLanes)));

constexpr bool kNibbles = sizeof(W) == sizeof(kf_q4_0);
#if defined(__AVX512VNNI__)
constexpr bool kHasVnni = true;
#else
constexpr bool kHasVnni = false;
#endif

// x86 multiplies unsigned bytes with signed ones. So the weights get kOffset added, and each sum a
// correction, which is -kOffset times the sum of its activations.
//
// Without VNNI, two products must fit in 16 bits, which rules that out for q8_0. Sixteen of q4_0's
// fit, so its sums stay that narrow until a block ends.
constexpr int kOffset = kNibbles ? 8 : kHasVnni ? 128 : 0;
constexpr bool kNarrowSums = kNibbles && !kHasVnni;

// Each lane's two products of 16-bit integers, summed.
SIMD_INLINE Ints pair_products(Shorts a, Shorts b) {
  Ints sums;
  asm("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(a), "v"(b));
  return sums;
}

SIMD_INLINE Vec plus(Vec a, Vec b) {
  return kNarrowSums ? (Vec)((Shorts)a + (Shorts)b) : (Vec)((Ints)a + (Ints)b);
}

SIMD_INLINE Ints widened(Vec sum) {
  return kNarrowSums ? pair_products((Shorts)sum, Shorts{} + 1) : (Ints)sum;
}

// Adds each lane's four products of bytes.
SIMD_INLINE Vec add_products(Vec sum, Vec unsigned_bytes, Vec signed_bytes) {
#if defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
  return sum;
#else
  Shorts pairs;
  asm("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(unsigned_bytes), "v"(signed_bytes));
  return plus(sum, kNarrowSums ? (Vec)pairs : (Vec)pair_products(pairs, Shorts{} + 1));
#endif
}

// The bits of magnitudes compare as integers, and NaN's are the largest, so it is passed on.
SIMD_INLINE Ints larger(Ints a, Ints b) { return a > b ? a : b; }
SIMD_INLINE Ints magnitude(Vec value) { return (Ints)value & 0x7fffffff; }
// 127 divided by anything smaller could overflow.
constexpr float kLeastMagnitude = 0x1p-100f;

SIMD_INLINE Ints nearest(Vec value) {
  Ints whole;
  asm("vcvtps2dq %1, %0" : "=v"(whole) : "v"(value));
  return whole;
}

// A block's columns 0 to 15 and 16 to 31, plus kOffset; `read(at)` gives 16 bytes of each block.
template <class Read>
SIMD_INLINE void unpack_halves(Read read, decltype(read(0))& low, decltype(read(0))& high) {
  if constexpr (kNibbles) {
    const auto pairs = read(0);
    low = pairs & 0x0f0f0f0f, high = pairs >> 4 & 0x0f0f0f0f;
  } else {
    low = read(0) ^ kOffset * 0x01010101u, high = read(16) ^ kOffset * 0x01010101u;
  }
}

// Each four lanes take one block. The sums of four rows are then brought together in one vector, so
// they share a conversion and a scaling, and the weights need no second layout in memory.
struct Int8Dots {
  static constexpr int kBlocks = kLanes / 4;
  static constexpr int kSpan = kBlocks * kStep, kRows = 4, kTotals = 1;
  struct Weights {
    Vec halves[4][2], scales;
  };
  // With no offset, the activations are the unsigned factor, and hand their signs to the weights.
  // Flipping a weight's bits gives -w - 1, which cannot overflow. The correction makes up the 1.
  struct Span {
    Vec halves[2], correction, scale, flips[kOffset ? 1 : 2];
  };

  static void pack(const float* x, Span& span) {
    typedef int8_t Narrow __attribute__((vector_size(kLanes)));
    for (int b = 0; b < kBlocks; b++, x += kStep) {
      Ints top = (Ints)splat(kLeastMagnitude);
      SIMD_UNROLL
      for (int i = 0; i < kStep; i += kLanes) top = larger(top, magnitude(load(x + i)));
      int32_t bits = 0;
      SIMD_UNROLL
      for (int lane = 0; lane < kLanes; lane++) bits = top[lane] > bits ? top[lane] : bits;
      const float largest = read<float>(&bits);
      SIMD_UNROLL
      for (int i = 0; i < kStep; i += kLanes) {
        const Ints steps = nearest(load(x + i) * (127 / largest));
        store((float*)&span.halves[i / 16] + 4 * b + i % 16 / 4,
              __builtin_convertvector(steps, Narrow));
      }
      store((float*)&span.scale + 4 * b, Quad{} + largest / 127);
    }
    Vec sum = {};
    for (int i = 0; i < 2; i++) {
      if constexpr (kOffset == 0) {
        const Bytes steps = (Bytes)span.halves[i], negative = (Bytes)(steps < 0);
        span.halves[i] = (Vec)((steps ^ negative) - negative), span.flips[i] = (Vec)negative;
        sum = add_products(sum, span.halves[i], span.flips[i]);
      } else {
        sum = add_products(sum, (Vec)(Bits{} + kOffset * 0x01010101u), span.halves[i]);
      }
    }
    span.correction = (Vec)-block_sums({sum, sum, sum, sum});
  }

  // Lane 4 * b + r gets the sum of block b in vector r.
  static SIMD_INLINE Ints block_sums(const Vec (&v)[4]) {
    const Vec ab = plus(pick<0, 1>(v[0], v[1]), pick<2, 3>(v[0], v[1]));
    const Vec cd = plus(pick<0, 1>(v[2], v[3]), pick<2, 3>(v[2], v[3]));
    return widened(plus(pick<0, 2>(ab, cd), pick<1, 3>(ab, cd)));
  }

  static SIMD_INLINE Weights unpack(const W* const* rows, int64_t first) {
    Weights weights;
    Bits16 scales = {};
    SIMD_UNROLL
    for (int r = 0; r < 4; r++) {
      const W* blocks = rows[r] + first;
      auto read = [&](int at) SIMD_LAMBDA {
        return (Bits)gather_quads([&](int b) SIMD_LAMBDA { return blocks[b].qs + at; });
      };
      Bits low, high;
      unpack_halves(read, low, high);
      weights.halves[r][0] = (Vec)low, weights.halves[r][1] = (Vec)high;
      SIMD_UNROLL
      for (int b = 0; b < kBlocks; b++) scales[4 * b + r] = blocks[b].d;
    }
    weights.scales = load((const kf_f16*)&scales);
    return weights;
  }

  static SIMD_INLINE void add(Vec* total, const Weights& weights, const Span& x) {
    Vec sum[4] = {};
    SIMD_UNROLL
    for (int n = 0; n < 8; n++) {
      const int r = n / 2, i = n % 2;
      const Vec half = weights.halves[r][i];
      if constexpr (kOffset == 0) {
        sum[r] = add_products(sum[r], x.halves[i], (Vec)((Bits)half ^ (Bits)x.flips[i]));
      } else {
        sum[r] = add_products(sum[r], half, x.halves[i]);
      }
    }
    const Vec products = __builtin_convertvector(block_sums(sum) + (Ints)x.correction, Vec);
    *total += products * (weights.scales * x.scale);
  }

  static SIMD_INLINE Quad results(const Vec* total) { return fold(*total); }
};

// A step is its integers, for tokens their correction, and its scale. With no offset the integers
// have 16 bits, as multiplying those takes fewer instructions than handing over signs.
struct Int8Tiles {
  static constexpr int kIntegers = kOffset ? 8 : 16;
  static constexpr int kCorrection = kIntegers, kScale = kIntegers + 1, kWords = kIntegers + 2;

  static void pack(const TileRow (&columns)[kStep], TileRow* words) {
    constexpr int kEach = kStep / kIntegers, kBits = 32 / kEach;
    for (int v = 0; v < TILE_VECTORS; v++) {
      Ints top = (Ints)splat(kLeastMagnitude);
      for (const TileRow& column : columns) top = larger(top, magnitude(column[v]));
      const Vec inverse = 127 / (Vec)top;
      Bits sum = {};
      for (int i = 0; i < kIntegers; i++) {
        Bits word = {};
        SIMD_UNROLL
        for (int j = 0; j < kEach; j++) {
          const Bits steps = (Bits)nearest(columns[kEach * i + j][v] * inverse);
          word |= (steps & ((1 << kBits) - 1)) << kBits * j, sum += steps;
        }
        words[i][v] = (Vec)word;
      }
      words[kCorrection][v] = (Vec) - (sum * kOffset), words[kScale][v] = (Vec)top / 127;
    }
  }

  static SIMD_INLINE void convert(const W* block, int64_t count, float* words) {
    typedef uint32_t Words __attribute__((vector_size(16)));
    typedef int8_t Narrow __attribute__((vector_size(16)));
    typedef int16_t Wide __attribute__((vector_size(32)));
    for (; count > 0; count -= kStep, block++, words += kWords) {
      Words halves[2];
      unpack_halves([&](int at) SIMD_LAMBDA { return read<Words>(block->qs + at); }, halves[0],
                    halves[1]);
      for (int i = 0; i < 2; i++) {
        if constexpr (kOffset == 0) {
          store(words + 8 * i, __builtin_convertvector((Narrow)halves[i], Wide));
        } else {
          store(words + 4 * i, halves[i]);
        }
      }
      words[kScale] = read<kf_f16>(&block->d);
    }
  }

  // The registers are full of integer sums, so each step adds to the totals in memory.
  static SIMD_INLINE void multiply(const Panel<Int8Tiles>& panel, const TileRow* x, int64_t steps,
                                   TileRow* total, const Lookahead& ahead) {
    // Unsettled, a chain of additions would be regrouped into a tree, and spill.
    auto add = [](Vec sum, Vec a, Vec b) SIMD_LAMBDA {
      return settled(kOffset ? add_products(sum, a, b)
                             : plus(sum, (Vec)pair_products((Shorts)a, (Shorts)b)));
    };
    for (int64_t step = 0, at = 0; step < steps; step++, at += kWords) {
      ahead.fetch(step);
      const TileRow &correction = x[at + kCorrection], &scale = x[at + kScale];
      TileRow sum[TILE_ROWS];
      for_each_register<TILE_ROWS>(
          [&](int r, int v) SIMD_LAMBDA { sum[r][v] = kHasVnni ? correction[v] : Vec{}; });
      // A short loop runs faster than the same instructions in a row.
      constexpr int kRun = kOffset ? 3 : 1, kFirst = (kIntegers - 1) % kRun + 1;
      accumulate<kFirst>(sum, panel, x, at, add);
#pragma GCC unroll 1
      for (int i = kFirst; i < kIntegers; i += kRun) accumulate<kRun>(sum, panel, x, at + i, add);
      for_each_register<TILE_ROWS>([&](int r, int v) SIMD_LAMBDA {
        const Ints sums = widened(sum[r][v]) + (kNarrowSums ? (Ints)correction[v] : Ints{});
        total[r][v] += __builtin_convertvector(sums, Vec) * (panel[r][at + kScale] * scale[v]);
      });
    }
  }
};

}  // namespace linear

#endif
