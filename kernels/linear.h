// Tokens times rows of weights, the core of matmul and of the fused ops. A few tokens are bound by
// reading the weights, and use Dots; many are bound by arithmetic, and use Tiles.
//
// ROWS          weight rows that Dots reads at once, a multiple of 4; of floats, half as many again
// PREFETCH      how far ahead of each it prefetches, in bytes; for floats, two thirds as far
// TILE_ROWS     weight rows in a register tile
// TILE_VECTORS  vectors of tokens in a register tile
// DEPTH         columns of K that are converted and multiplied at a time
#pragma once

#include "kernels/linear_floats.h"
#include "kernels/linear_int8.h"
#include "kernels/threads.h"
#include "kernels/tiles.h"

namespace linear {

// Computes in f32 throughout.
struct Exact {
  using Dots = FloatDots;
  using Tiles = FloatTiles;
  static constexpr bool kRoundsAlike = true;
};

// Rounds x as kernels/rounding.py allows, where this CPU has instructions that gain from it.
#if defined(LINEAR_HAS_INT8)
struct Fastest {
  using Dots = Int8Dots;
  using Tiles = Int8Tiles;
  static constexpr bool kRoundsAlike = true;
};
#elif defined(LINEAR_HAS_BF16)
struct Fastest {
  using Dots = FloatDots;
  using Tiles = Bf16Tiles;
  static constexpr bool kRoundsAlike = false;
};
#else
using Fastest = Exact;
#endif

// With a gain, what is multiplied is rmsnorm(x, gain, eps). Its division is left for the results.
struct Input {
  const float* x;
  int64_t T, K;
  const float* gain = nullptr;
  float eps = 0;

  float factor(float squares) const { return gain ? 1 / __builtin_sqrtf(squares / K + eps) : 1; }
};

// Every token meets the same instructions in the same order, however many there are, so its results
// are the very ones that it gets alone.
constexpr int kFewTokens = 16;

template <class Dots, int kWays, class RowAt, class Finish>
struct FewTokens {
  using Span = typename Dots::Span;
  using Weights = typename Dots::Weights;
  static constexpr int kSpan = Dots::kSpan, kSpanElements = kSpan / kColumns<W>;
  // Groups of three rows go in pairs, so that two matrices can take turns.
  static constexpr int kGroup = Dots::kRows, kRuns = kGroup == 3 ? ROWS * 3 / 2 : ROWS;
  static constexpr int kGroups = kRuns / kGroup, kAhead = PREFETCH * ROWS / kRuns;
  static constexpr int kOwnSpans = 65536 / sizeof(Span), kLongestPiece = 128;
  static_assert(ROWS % 4 == 0 && kRuns % kWays == 0);

  typedef Vec Totals[kGroups][Dots::kTotals];
  typedef float Results[kRuns / kWays][kLongestPiece * kWays];

  Input input;
  int64_t N;
  RowAt row_at;
  Finish finish;

  int64_t spans() const { return ceil_div(input.K, kSpan); }
  // The last span moves back to end with the row. The columns that it repeats meet zeros.
  int64_t last_start() const { return input.K - min(input.K, kSpan); }

  // The scratch holds each token's factor, then the first span of each, then the second...
  void run(float* scratch) const {
    const int64_t T = input.T;
    Span* common = (Span*)(scratch + kFewTokens);
    // Each thread packs a copy for itself, if it has room. That is quicker than passing one between
    // cores, and its first weights arrive meanwhile.
    const bool shared = T * spans() > kOwnSpans;
    if (shared) threads::for_each(T, input.K, [&](int64_t t) { scratch[t] = pack(t, common); });
    threads::share(run_length(), kRuns * T * input.K, [=, *this](const threads::Part& part) {
      alignas(kCacheLine) Span own[kOwnSpans];
      alignas(kCacheLine) float factors[kFewTokens];
      alignas(kCacheLine) Results results[kFewTokens];
      for (int r = 0; r < kRuns && N > 0; r++) prefetch(row_of(r, part.begin()), kAhead);
      for (int64_t t = 0; t < T; t++) factors[t] = shared ? scratch[t] : pack(t, own);
      part.for_each_piece<kLanes, kLongestPiece>([&](int64_t begin, int64_t end) {
        stream(shared ? common : own, factors, begin, end, results);
        for (int r = 0; r < kRuns && row_number(r, begin) < N; r += kWays) {
          const int64_t n = row_number(r, begin), count = min((end - begin) * kWays, N - n);
          for (int64_t t = 0; t < T; t++) finish(t, n, results[t][r / kWays], count);
        }
      });
    });
  }

  // Returns the token's factor.
  __attribute__((noinline)) float pack(int64_t t, Span* packed) const {
    const int64_t T = input.T, K = input.K;
    const float *x = input.x + t * K, *gain = input.gain;
    Vec squares = {};
    auto gained = [&](int64_t k, int64_t count) SIMD_LAMBDA {
      const Vec value = load(x + k, count);
      squares += value * value;
      return gain ? value * load(gain + k, count) : value;
    };
    alignas(kCacheLine) float columns[kSpan + kLanes];
    int64_t k = 0;
    for (packed += t; k + kSpan <= K; k += kSpan, packed += T) {
      SIMD_UNROLL
      for (int i = 0; i < kSpan; i += kLanes) store(columns + i, gained(k + i, kLanes));
      Dots::pack(columns, *packed);
    }
    if (k < K) {
      __builtin_memset(columns, 0, sizeof columns);
      for (; k < K; k += kLanes) store(columns + k - last_start(), gained(k, K - k));
      Dots::pack(columns, *packed);
    }
    return input.factor(sum(squares));
  }

  // The rows form long runs of memory, each within one of the matrices that take turns. Walking
  // them side by side keeps more reads in flight than one run can.
  int64_t run_length() const { return ceil_div(N, kRuns); }
  int64_t row_number(int r, int64_t i) const {
    return (r / kWays * run_length() + i) * kWays + r % kWays;
  }
  const W* row_of(int r, int64_t i) const { return row_at(min(row_number(r, i), N - 1)); }

  // Multiplies rows `begin` to `end` of each run.
  __attribute__((noinline)) void stream(const Span* packed, const float* factors, int64_t begin,
                                        int64_t end, Results* results) const {
    const int64_t T = input.T, K = input.K;
    W padded[kRuns][kSpanElements];
    if (K < kSpan) __builtin_memset(padded, 0, sizeof padded);
    Totals total[kFewTokens];  // zero at the start of each row
    __builtin_memset(total, 0, T * sizeof(Totals));
    for (int64_t i = 0; i < end - begin; i++) {
      const W* row[kRuns];
      for (int r = 0; r < kRuns; r++) {
        row[r] = row_of(r, begin + i);
        if (K >= kSpan) continue;
        row[r] = (W*)__builtin_memcpy(padded[r], row[r], K / kColumns<W> * sizeof(W));
      }
      if (T == 1 && K > 0) {
        multiply_one(row, packed, total[0]);
      } else {
        multiply_several(row, packed, total);
      }
      for (int64_t t = 0; t < T; t++) {
        Quad group;
        SIMD_UNROLL
        for (int r = 0; r < kRuns; r++) {
          if (r % kGroup == 0) group = Dots::results(total[t][r / kGroup]) * factors[t];
          results[t][r / kWays][i * kWays + r % kWays] = group[r % kGroup];
        }
        __builtin_memset(total[t], 0, sizeof(Totals));
      }
    }
  }

  SIMD_INLINE Weights unpack(const W* const* row, int group, int64_t span) const {
    const int64_t at = min(span * kSpanElements, last_start() / kColumns<W>);
    row += group * kGroup;
    SIMD_UNROLL
    for (int r = 0; r < kGroup; r++) {
      prefetch((const char*)(row[r] + at) + kAhead, kSpanElements * sizeof(W));
    }
    return Dots::unpack(row, at);
  }

  // A span of weights is unpacked once, for all the tokens.
  SIMD_INLINE void multiply_several(const W* const* row, const Span* x, Totals* total) const {
    const int64_t T = input.T;
    if (T < 1) __builtin_unreachable();  // This spares each span a branch.
    for (int64_t span = 0; span < spans(); span++, x += T) {
      SIMD_UNROLL
      for (int i = 0; i < kGroups; i++) {
        const Weights weights = unpack(row, i, span);
#pragma GCC unroll 1
        for (int64_t t = 0; t < T; t++) Dots::add(total[t][i], weights, x[t]);
      }
    }
  }

  // A lone token's totals stay in registers. If the next span's weights fit there too, they are
  // unpacked a turn early, so that the products never wait for them.
  SIMD_INLINE void multiply_one(const W* const* row, const Span* x, Totals& total) const {
    constexpr bool kEarly = kGroups * sizeof(Weights) < 12 * sizeof(Vec);
    __builtin_memset(total, 0, sizeof total);
    Weights weights[kGroups];
    for (int i = 0; kEarly && i < kGroups; i++) weights[i] = unpack(row, i, 0);
    for (int64_t span = kEarly; span < spans(); span++, x++) {
      SIMD_UNROLL
      for (int i = 0; i < kGroups; i++) {
        if (kEarly) Dots::add(total[i], weights[i], *x);
        weights[i] = unpack(row, i, span);
        if (!kEarly) Dots::add(total[i], weights[i], *x);
      }
    }
    for (int i = 0; kEarly && i < kGroups; i++) Dots::add(total[i], weights[i], *x);
  }
};

template <class Tiles, int kWays, class RowAt, class Finish>
struct ManyTokens {
  static constexpr int kBlockRows = 48 * kWays;
  static_assert(kTileTokens <= 64 && DEPTH % kStep == 0 && kBlockRows % TILE_ROWS == 0);

  Input input;
  int64_t N;
  RowAt row_at;
  Finish finish;
  TileRow* packed;

  // A packed tile is its tokens' factors, and then what Tiles makes of each step.
  TileRow* factors(int64_t tile) const {
    return packed + tile * (1 + ceil_div(input.K, kStep) * Tiles::kWords);
  }
  TileRow* words(int64_t tile, int64_t k) const {
    return factors(tile) + 1 + k / kStep * Tiles::kWords;
  }
  int64_t tokens_in(int64_t tile) const { return min(kTileTokens, input.T - tile * kTileTokens); }

  void run() const {
    const int64_t tiles = ceil_div(input.T, kTileTokens), row_blocks = ceil_div(N, kBlockRows);
    threads::for_each(tiles, kTileTokens * input.K, [this](int64_t tile) { pack(tile); });
    const int64_t blocks = ceil_div(tiles, kBlockTiles) * row_blocks;
    threads::for_each_balanced(blocks, kBlockRows * input.K, [&](int64_t block) {
      const int64_t tile = block / row_blocks * kBlockTiles, n = block % row_blocks * kBlockRows;
      multiply_block(tile, min(kBlockTiles, tiles - tile), n, min(kBlockRows, N - n));
    });
  }

  void pack(int64_t tile) const {
    const int64_t K = input.K, tokens = tokens_in(tile);
    const float* x = input.x + tile * kTileTokens * K;
    TileRow squares = {};
    for (int64_t k = 0; k < K; k += kStep) {
      const int64_t width = min(kStep, K - k);
      TileRow columns[kStep];
      if (tokens < kTileTokens || width < kStep) __builtin_memset(columns, 0, sizeof columns);
      transpose(x + k, K, (float*)columns, kTileTokens, tokens, width);
      for (int v = 0; input.gain && v < TILE_VECTORS; v++) {
        Vec part = {};
        for (int64_t i = 0; i < width; i++) {
          part += columns[i][v] * columns[i][v];
          columns[i][v] *= input.gain[k + i];
        }
        squares[v] += part;
      }
      Tiles::pack(columns, words(tile, k));
    }
    for (int i = 0; i < kTileTokens; i++) {
      ((float*)factors(tile))[i] = input.factor(squares[i / kLanes][i % kLanes]);
    }
  }

  __attribute__((noinline)) void multiply_block(int64_t first_tile, int64_t tiles, int64_t first,
                                                int64_t rows) const {
    const int64_t K = input.K;
    auto weights = [&](int64_t n, int64_t k) { return skip(row_at(min(first + n, N - 1)), k); };
    Panel<Tiles> panel;
    TileRow total[kBlockTiles][kBlockRows];
    __builtin_memset(total, 0, tiles * sizeof total[0]);
    for (int64_t k = 0; k < K; k += DEPTH) {
      const int64_t depth = min(DEPTH, K - k);
      for (int64_t n = 0; n < rows; n += TILE_ROWS) {
#pragma GCC unroll 1
        for (int r = 0; r < TILE_ROWS; r++) Tiles::convert(weights(n + r, k), depth, panel[r]);
        // The panel after this one is further down, or further right, or in the next block.
        const bool down = n + TILE_ROWS < rows, right = !down && k + DEPTH < K;
        const int64_t next_n = right ? 0 : n + TILE_ROWS, next_k = down ? k : right ? k + DEPTH : 0;
        for (int64_t i = 0; i < tiles; i++) {
          Lookahead ahead;
          for (int r = 0; r < Lookahead::kRows; r++) {
            ahead.rows[r] = weights(next_n + i * Lookahead::kRows + r, next_k);
          }
          Tiles::multiply(panel, words(first_tile + i, k), ceil_div(depth, kStep), total[i] + n,
                          ahead);
        }
      }
    }
    for (int64_t i = 0; i < tiles; i++) finish_tile(first_tile + i, first, rows, total[i]);
  }

  void finish_tile(int64_t tile, int64_t first, int64_t rows, TileRow* total) const {
    for (int64_t n = 0; n < rows; n++) {
      for (int v = 0; v < TILE_VECTORS; v++) total[n][v] *= (*factors(tile))[v];
    }
    alignas(kCacheLine) float results[kTileTokens][kBlockRows];
    transpose((const float*)total, kTileTokens, results[0], kBlockRows, rows, tokens_in(tile));
    for (int64_t t = 0; t < tokens_in(tile); t++) {
      finish(tile * kTileTokens + t, first, results[t], rows);
    }
  }
};

// Multiplies each token with the N rows that row_at(n) points to, and calls finish(t, n, results,
// count) with token t's results for some rows from n on.
//
// The rows may come from kWays matrices in turn; N, n and count are then multiples of kWays.
// `scratch` holds (T + 63) * (K + 128) floats.
template <class Arithmetic, int kWays = 1, class RowAt, class Finish>
inline void multiply(const Input& input, int64_t N, float* scratch, RowAt row_at, Finish finish) {
  // Tiles would pad the last few tokens. Dots takes them instead, if it rounds in the same way.
  const int64_t left = input.T % kTileTokens;
  const bool is_sparse = Arithmetic::kRoundsAlike && left <= min(kTileTokens / 2, kFewTokens);
  Input many = input, few = input;
  few.T = input.T <= kFewTokens ? input.T : is_sparse ? left : 0;
  many.T -= few.T, few.x += many.T * input.K;
  if (many.T > 0) {
    using Many = ManyTokens<typename Arithmetic::Tiles, kWays, RowAt, Finish>;
    Many{many, N, row_at, finish, (TileRow*)scratch}.run();
  }
  if (few.T > 0) {
    auto finish_few = [=](int64_t t, auto... rest) { finish(many.T + t, rest...); };
    using Few = FewTokens<typename Arithmetic::Dots, kWays, RowAt, decltype(finish_few)>;
    Few{few, N, row_at, finish_few}.run(scratch);
  }
}

}  // namespace linear
