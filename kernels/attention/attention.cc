// Causal grouped-query attention, over a window of the cache or all of it. Scores never leave the
// stack, and the heads of a group share each read of their keys and values.
//
// SPLIT         keys in each of the parts that a single token's work is divided into
// KEYS          keys that prefill converts and scores at a time
// TILE_ROWS     keys, or columns of the result, in prefill's register tile
// TILE_VECTORS  vectors of queries in that tile

#include "kernels/threads.h"
#include "kernels/tiles.h"

namespace {

using namespace simd;

constexpr int kMaxDh = 256;  // the op's limit

struct Shape {
  int64_t T, H, Dh, G, S, position, window;
  int64_t group() const { return H / G; }
  int64_t first_key(int64_t t) const { return position + t + 1 - min(window, position + t + 1); }
  float scale() const { return 1 / __builtin_sqrtf(Dh); }
};

// Decode. A part's result for one head is Dh weighted sums, its top score and its total weight.

// Fetches the next part while this one is worked on. Memory delivers its keys and values faster
// side by side than one after the other.
struct Lookahead {
  const kf_f16 *keys, *values;

  // Follows the use of this many of the part's keys' or values' elements.
  SIMD_INLINE void advance(int64_t elements) {
    for (int64_t i = 0; i < elements / 2; i += kCacheLine / sizeof(kf_f16)) {
      prefetch(keys + i, 1), prefetch(values + i, 1);
    }
    keys += elements / 2, values += elements / 2;
  }
};

// scores[h][j] = q[h] . keys[j], rounded up to four keys.
template <int kHeads>
SIMD_INLINE void score(const float* q, const kf_f16* keys, Lookahead& next, int64_t count,
                       int64_t Dh, float (*scores)[SPLIT]) {
  for (int64_t j = 0; j < count; j += 4) {
    next.advance(4 * Dh);
    Vec dots[kHeads][4] = {};
    auto add = [&](int64_t d, int64_t width) __attribute__((always_inline)) {
      SIMD_UNROLL
      for (int i = 0; i < 4; i++) {
        const Vec key = load(keys + min(j + i, count - 1) * Dh + d, width);
        SIMD_UNROLL
        for (int h = 0; h < kHeads; h++) dots[h][i] += key * load(q + h * Dh + d, width);
      }
    };
    int64_t d = 0;
    for (; d + kLanes <= Dh; d += kLanes) add(d, kLanes);
    if (d < Dh) add(d, Dh - d);
    SIMD_UNROLL
    for (int h = 0; h < kHeads; h++) store(scores[h] + j, sums(dots[h]));
  }
}

// out[h][:width] = sum over j of weights[h][j] * values[j][:width], for kVectors vectors.
template <int kHeads, int kVectors>
SIMD_INLINE void blend(const float (*weights)[SPLIT], const kf_f16* values, Lookahead& next,
                       int64_t count, int64_t Dh, int64_t width, float* out, int64_t out_stride) {
  Vec total[kHeads][kVectors] = {};
  for (int64_t j = 0; j < count; j++) {
    next.advance(kVectors * kLanes);
    SIMD_UNROLL
    for (int v = 0; v < kVectors; v++) {
      const Vec value = load(values + j * Dh + v * kLanes, width - v * kLanes);
      SIMD_UNROLL
      for (int h = 0; h < kHeads; h++) total[h][v] += weights[h][j] * value;
    }
  }
  SIMD_UNROLL
  for (int i = 0; i < kHeads * kVectors; i++) {
    const int h = i / kVectors, v = i % kVectors;
    store(out + h * out_stride + v * kLanes, total[h][v], width - v * kLanes);
  }
}

template <int kHeads>
void attend_part(const float* q, const kf_f16* keys, const kf_f16* values, Lookahead next,
                 int64_t count, const Shape& shape, float* part) {
  static_assert(SPLIT % 4 == 0, "keys are scored four at a time");
  const int64_t Dh = shape.Dh, stride = Dh + 2;
  float scores[kHeads][SPLIT];
  score<kHeads>(q, keys, next, count, Dh, scores);
  for (int h = 0; h < kHeads; h++) {
    const float top = part[h * stride + Dh] = largest(scores[h], count);
    part[h * stride + Dh + 1] = exponentiate(scores[h], scores[h], count, top, shape.scale());
  }
  int64_t d = 0;
  for (; d + 4 * kLanes <= Dh; d += 4 * kLanes) {
    blend<kHeads, 4>(scores, values + d, next, count, Dh, 4 * kLanes, part + d, stride);
  }
  for (; d < Dh; d += kLanes) {
    blend<kHeads, 1>(scores, values + d, next, count, Dh, Dh - d, part + d, stride);
  }
}

// Joins one head's parts, which lie `stride` floats apart.
void join(const float* part, int64_t parts, int64_t stride, const Shape& shape, float* y) {
  const int64_t Dh = shape.Dh;
  float top = -kInfinity, total = 0;
  for (int64_t p = 0; p < parts; p++) top = __builtin_fmaxf(top, part[p * stride + Dh]);
  for (int64_t d = 0; d < Dh; d++) y[d] = 0;
  for (int64_t p = 0; p < parts; p++, part += stride) {
    const float weight = __builtin_expf((part[Dh] - top) * shape.scale());
    total += weight * part[Dh + 1];
    for (int64_t d = 0; d < Dh; d++) y[d] += weight * part[d];
  }
  for (int64_t d = 0; d < Dh; d++) y[d] /= total;
}

void decode(const float* q, const kf_f16* keys, const kf_f16* values, float* y, float* partial,
            const Shape& shape) {
  const int64_t H = shape.H, Dh = shape.Dh, group = shape.group(), length = shape.window;
  keys += shape.first_key(0) * Dh, values += shape.first_key(0) * Dh;
  // Equal parts, and two where one would do, so that an odd number of groups divides evenly.
  const int64_t wanted = ceil_div(length, SPLIT);
  const int64_t size = ceil_div(length, wanted + wanted % 2), parts = ceil_div(length, size);
  auto start = [=](int64_t item) { return (item / parts * shape.S + item % parts * size) * Dh; };
  auto attend_item = [=](int64_t item) {
    const int64_t g = item / parts, p = item % parts, count = min(size, length - p * size);
    const int64_t offset = start(item), next = start(item + 1);
    for (int64_t h = g * group, left = group; left > 0;) {
      const int heads = left == 4 ? 2 : min(left, 3);
      auto* attend = heads == 3 ? attend_part<3> : heads == 2 ? attend_part<2> : attend_part<1>;
      attend(q + h * Dh, keys + offset, values + offset, {keys + next, values + next}, count, shape,
             partial + (item * group + h % group) * (Dh + 2));
      h += heads, left -= heads;
    }
  };
  threads::split(shape.G * parts, 2 * size * group * Dh, [=](int64_t begin, int64_t end) {
    Lookahead{keys + start(begin), values + start(begin)}.advance(2 * size * Dh);
    for (int64_t item = begin; item < end; item++) attend_item(item);
  });
  threads::for_each(H, parts * Dh, [=](int64_t h) {
    const float* first = partial + (h / group * parts * group + h % group) * (Dh + 2);
    join(first, parts, group * (Dh + 2), shape, y + h * Dh);
  });
}

// Prefill. Each lane follows one query, a (token, head) pair, so softmax never crosses lanes.

constexpr int kQueries = TILE_VECTORS * kLanes;
constexpr int kKeyRows = ceil_div(KEYS, TILE_ROWS) * TILE_ROWS;
constexpr int kStride = kMaxDh + 16;
static_assert(kKeyRows >= 4);

struct Running {
  Vec top[TILE_VECTORS], total[TILE_VECTORS], out[kStride][TILE_VECTORS];
};

// Turns scores into weights, and rescales what came before to the new top score. Lane i sees the
// window of keys that ends at last[i].
SIMD_INLINE void weigh(Vec (*scores)[TILE_VECTORS], int64_t count, const float* last,
                       const Shape& shape, Running& running) {
  for (int v = 0; v < TILE_VECTORS; v++) {
    const Vec limit = load(last + v * kLanes), before = limit - (float)shape.window;
    Vec top = running.top[v], key = {};
    for (int64_t j = 0; j < count; j++, key += 1) {
      scores[j][v] = key <= limit && key > before ? scores[j][v] : splat(-kInfinity);
      top = max(scores[j][v], top);
    }
    const Vec fade = exp_nonpositive((running.top[v] - top) * shape.scale());
    Vec total = running.total[v] * fade;
    for (int64_t j = 0; j < count; j++) {
      total += scores[j][v] = exp_nonpositive((scores[j][v] - top) * shape.scale());
    }
    for (int64_t d = 0; d < shape.Dh; d++) running.out[d][v] *= fade;
    running.top[v] = top, running.total[v] = total;
  }
}

// Attends with the queries of group g from number `first` on, numbered token by token.
void attend_tile(const float* q, const kf_f16* keys, const kf_f16* values, float* y,
                 const Shape& shape, int64_t g, int64_t first) {
  const int64_t Dh = shape.Dh, group = shape.group();
  const int64_t queries = min(kQueries, shape.T * group - first);
  const int64_t begin = shape.first_key(first / group);
  auto token = [&](int64_t i) { return (first + min(i, queries - 1)) / group; };
  auto offset = [&](int64_t i) {
    return (token(i) * shape.H + g * group + (first + i) % group) * Dh;
  };

  alignas(64) float rows[kKeyRows][kStride], last[kQueries];
  alignas(64) Vec packed[kMaxDh][TILE_VECTORS], scores[kKeyRows][TILE_VECTORS];
  Running running;
  // Queries and results go through `rows` four at a time, to be transposed as vectors.
  for (int i = 0; i < kQueries; i++) {
    to_floats(q + offset(min(i, queries - 1)), rows[i % 4], Dh);
    if (i % 4 == 3) transpose(rows[0], kStride, (float*)packed + i - 3, kQueries, 4, Dh);
    last[i] = shape.position + token(i) - begin;
  }
  // A finite top, as a lane's window may start after the first keys that are scored.
  for (int v = 0; v < TILE_VECTORS; v++)
    running.top[v] = splat(-__FLT_MAX__), running.total[v] = Vec{};
  __builtin_memset(running.out, 0, (Dh + TILE_ROWS) * sizeof running.out[0]);
  // A register tile may reach past the last key or column, where it must find harmless numbers.
  for (auto& row : rows) __builtin_memset(row, 0, (Dh + TILE_ROWS) * sizeof(float));

  const int64_t length = shape.position + token(queries - 1) + 1;
  for (int64_t start = begin; start < length; start += kKeyRows) {
    const int64_t count = min(kKeyRows, length - start), base = (g * shape.S + start) * Dh;
    for (int64_t j = 0; j < count; j++) to_floats(keys + base + j * Dh, rows[j], Dh);
    for (int64_t j = 0; j < count; j += TILE_ROWS) {
      multiply_add<TILE_ROWS, false>(rows[j], kStride, 1, packed, Dh, scores + j);
    }
    weigh(scores, count, last, shape, running);
    for (float& key : last) key -= kKeyRows;
    for (int64_t j = 0; j < count; j++) to_floats(values + base + j * Dh, rows[j], Dh);
    for (int64_t d = 0; d < Dh; d += TILE_ROWS) {
      multiply_add<TILE_ROWS, true>(&rows[0][d], 1, kStride, scores, count, running.out + d);
    }
  }
  for (int64_t d = 0; d < Dh; d++) {
    for (int v = 0; v < TILE_VECTORS; v++) running.out[d][v] /= running.total[v];
  }
  for (int64_t i = 0; i < queries; i++) {
    if (i % 4 == 0) transpose((const float*)running.out + i, kQueries, rows[0], kStride, Dh, 4);
    to_floats(rows[i % 4], y + offset(i), Dh);
  }
}

void prefill(const float* q, const kf_f16* keys, const kf_f16* values, float* y,
             const Shape& shape) {
  const int64_t tiles = ceil_div(shape.T * shape.group(), kQueries);
  const int64_t work = shape.window * shape.Dh * TILE_VECTORS;
  // Late tokens see the most keys, so they start first.
  threads::for_each_balanced(tiles * shape.G, work, [=](int64_t item) {
    attend_tile(q, keys, values, y, shape, item / tiles, (tiles - 1 - item % tiles) * kQueries);
  });
}

}  // namespace

void window_attention(const float* q, const kf_f16* keys, const kf_f16* values, int64_t position,
                      int64_t window, float* y, float* partial, int64_t T, int64_t H, int64_t Dh,
                      int64_t G, int64_t S) {
  const Shape shape = {T, H, Dh, G, S, position, min(window, position + T)};
  if (T == 1) {
    decode(q, keys, values, y, partial, shape);
  } else {
    prefill(q, keys, values, y, shape);
  }
}

void attention(const float* q, const kf_f16* keys, const kf_f16* values, int64_t position, float* y,
               float* partial, int64_t T, int64_t H, int64_t Dh, int64_t G, int64_t S) {
  window_attention(q, keys, values, position, S, y, partial, T, H, Dh, G, S);
}
