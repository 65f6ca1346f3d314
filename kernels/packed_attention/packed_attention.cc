// Each lane follows one query of a head, so softmax never crosses lanes. Keys pass in blocks, and
// what came before is rescaled to each new top score.
//
// KEYS          keys in a block
// TILE_VECTORS  vectors of queries in a register tile
#include <float.h>

#include "kernels/threads.h"
#include "kernels/tiles.h"

using namespace simd;

namespace {

constexpr int kTileRows = 4, kQueries = TILE_VECTORS * kLanes, kMaxDh = 256;
static_assert(KEYS % kTileRows == 0);

typedef Vec Lanes[TILE_VECTORS];  // one number for each query

// Up to kQueries tokens from `first` on, which see the text from `begin` to `end`.
struct Tile {
  int32_t first, begin, end;
};

struct Running {
  Lanes top, total, out[kMaxDh];
};

// Turns scores into weights.
SIMD_INLINE void weigh(Lanes* scores, int64_t count, int64_t Dh, float scale, Running& running) {
  Lanes top, total;
  for (int v = 0; v < TILE_VECTORS; v++) top[v] = running.top[v];
  for (int64_t j = 0; j < count; j++) {
    for (int v = 0; v < TILE_VECTORS; v++) top[v] = max(scores[j][v], top[v]);
  }
  for (int v = 0; v < TILE_VECTORS; v++) {
    const Vec fade = exp_nonpositive((running.top[v] - top[v]) * scale);
    total[v] = running.total[v] * fade;
    for (int64_t d = 0; d < Dh; d++) running.out[d][v] *= fade;
    for (int64_t j = 0; j < count; j++) {
      total[v] += scores[j][v] = exp_nonpositive((scores[j][v] - top[v]) * scale);
    }
    running.top[v] = top[v], running.total[v] = total[v];
  }
}

// The pointers are to one head of token 0. In q and y, tokens are `stride` apart.
void attend(const float* q, const float* k, const float* v, float* y, Tile tile, int64_t stride,
            int64_t Dh) {
  const int64_t queries = min(kQueries, tile.end - tile.first),
                columns = ceil_div(Dh, kTileRows) * kTileRows;
  Lanes packed[kMaxDh], scores[KEYS];
  Running running;
  __builtin_memset(packed, 0, Dh * sizeof(Lanes));
  transpose(q + tile.first * stride, stride, (float*)packed, kQueries, queries, Dh);
  for (int i = 0; i < TILE_VECTORS; i++) running.top[i] = splat(-FLT_MAX), running.total[i] = Vec{};
  __builtin_memset(running.out, 0, columns * sizeof(Lanes));

  for (int64_t start = tile.begin; start < tile.end; start += KEYS) {
    // A register tile may reach past the last key or column. What it finds there is not used.
    const int64_t count = min(KEYS, tile.end - start);
    for (int64_t j = 0; j < count; j += kTileRows) {
      multiply_add<kTileRows, false>(k + (start + j) * Dh, Dh, 1, packed, Dh, scores + j);
    }
    weigh(scores, count, Dh, 1 / __builtin_sqrtf(Dh), running);
    for (int64_t d = 0; d < Dh; d += kTileRows) {
      multiply_add<kTileRows, true>(v + start * Dh + d, 1, Dh, scores, count, running.out + d);
    }
  }
  for (int i = 0; i < TILE_VECTORS; i++) {
    const Vec factor = 1 / running.total[i];
    for (int64_t d = 0; d < Dh; d++) running.out[d][i] *= factor;
  }
  transpose((const float*)running.out, kQueries, y + tile.first * stride, stride, Dh, queries);
}

}  // namespace

void packed_attention(const float* q, const float* k, const float* v, const int32_t* positions,
                      float* y, int32_t* plan, float* by_head, int64_t T, int64_t H, int64_t Dh) {
  Tile* tiles = (Tile*)plan;
  int64_t count = 0;
  for (int32_t begin = 0, end; begin < T; begin = end) {
    for (end = begin + 1; end < T && positions[end] != 0;) end++;
    for (int64_t first = begin; first < end; first += kQueries)
      tiles[count++] = {int32_t(first), begin, end};
  }
  float *keys = by_head, *values = by_head + H * T * Dh;
  threads::for_each(H, 2 * T * Dh, [=](int64_t h) {
    for (int64_t t = 0; t < T; t++) {
      to_floats(k + (t * H + h) * Dh, keys + (h * T + t) * Dh, Dh);
      to_floats(v + (t * H + h) * Dh, values + (h * T + t) * Dh, Dh);
    }
  });
  // Head by head, so that neighbouring tiles find their keys in the cache.
  threads::for_each_balanced(H * count, kQueries * kQueries * Dh / kLanes, [=](int64_t item) {
    const int64_t head = item / count * Dh;
    attend(q + head, keys + head * T, values + head * T, y + head, tiles[item % count], H * Dh, Dh);
  });
}
