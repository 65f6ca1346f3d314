// What the arithmetics of linear.h share.
//
// Dots takes kSpan columns at a time, across the lanes. pack() makes a Span of a token's, and
// unpack() makes Weights of kRows rows'. add() adds their products to kTotals vectors, in which
// results() finds each row's sum.
//
// Tiles gives each lane a token, and broadcasts the weights, so nothing is summed across lanes. A
// step of 32 columns becomes kWords words of 32 bits, by pack() for a tile of tokens and by
// convert() for a row of weights. multiply() adds the product of some steps to a register tile.
#pragma once

#include "kernels/blocks.h"

namespace linear {

using namespace simd;

constexpr int kTileTokens = TILE_VECTORS * kLanes;
constexpr int kBlockTiles = ceil_div(128, kTileTokens);  // that share each conversion of weights
constexpr int kStepBytes = kStep / kColumns<W> * sizeof(W);

// One word for each token of a tile.
typedef Vec TileRow[TILE_VECTORS];

// Converted weights. The padding keeps the rows from competing for the same cache sets.
template <class Tiles>
using Panel = float[TILE_ROWS][DEPTH / kStep * Tiles::kWords + 16];

// Keeps the compiler from merging what made a value with what uses it.
SIMD_INLINE Vec settled(Vec value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#elif defined(__aarch64__)
  asm("" : "+w"(value));
#endif
  return value;
}

// Fetches one tile's share of the next panel, a little at each step.
struct Lookahead {
  static constexpr int kRows = ceil_div(TILE_ROWS, kBlockTiles);
  const W* rows[kRows];

  SIMD_INLINE void fetch(int64_t step) const {
    SIMD_UNROLL
    for (int r = 0; r < kRows; r++) prefetch(skip(rows[r], step * kStep), kStepBytes);
  }
};

// Calls body(r, v) for each register of a tile.
template <int kRows, class Body>
SIMD_INLINE void for_each_register(Body body) {
  SIMD_UNROLL
  for (int i = 0; i < kRows * TILE_VECTORS; i++) body(i / TILE_VECTORS, i % TILE_VECTORS);
}

// sum[r][v] = add(sum[r][v], rows[r][i], x[i][v]), for kCount words from `first` on.
template <int kCount, int kRows, class Row, class Add>
SIMD_INLINE void accumulate(TileRow (&sum)[kRows], const Row* rows, const TileRow* x, int64_t first,
                            Add add) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < kCount; i++) {
    for_each_register<kRows>([&](int r, int v) SIMD_LAMBDA {
      const Vec word = (Vec)(Bits{} + read<uint32_t>(&rows[r][first + i]));
      sum[r][v] = add(sum[r][v], word, x[first + i][v]);
    });
  }
}

}  // namespace linear
