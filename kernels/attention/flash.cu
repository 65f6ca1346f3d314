// Attention for many tokens: flash attention, with both products on tensor cores.
//
// TILE_QUERIES  queries in a block, 16 for each warp
// TILE_KEYS     keys, and values, in shared memory at a time
// WINDOWED      defined for window_attention, whose masks take registers that attention lacks
//
// The heads of a group share their keys, so a group's queries are numbered as one list: all its
// heads for one token, then for the next. Queries and the softmax's weights are rounded to the
// cache's f16, each after a scale that makes full use of its range.

#include "kernels/cuda/mma.cuh"

using namespace gpu;

namespace {

constexpr int kThreads = TILE_QUERIES / 16 * kWarp;
static_assert(TILE_QUERIES % 16 == 0 && TILE_KEYS % 16 == 0);

#ifdef WINDOWED
constexpr bool kWindowed = true;
#else
constexpr bool kWindowed = false;
#endif

// No tensor has 2^31 elements, so 32 bits count queries and keys, even to the end of a tile.
struct Problem {
  const float* q;
  const Half *keys, *values;
  float* y;
  unsigned T, G, group, S, position, window;
  int Dh;
  float scale;  // from a score to its weight's logarithm, in base 2
  bool wide;

  __host__ __device__ unsigned queries() const { return T * group; }

  // Where the keys that a query sees end. One past the end counts as the last.
  __device__ unsigned length(unsigned query) const {
    return position + min(query / group, T - 1) + 1;
  }

  // Where a query of group g starts in q and y.
  __device__ unsigned start(unsigned g, unsigned query) const {
    return ((query / group * G + g) * group + query % group) * Dh;
  }
};

__device__ __forceinline__ float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// A warp's 16 queries, padded to kDim, with their online softmax and kOut columns of their results.
// A lane has parts of two, r = 0 and 1, which it shares with three neighbours.
template <int kDim, int kOut, int kKeys>
struct Queries {
  using Scores = float[kKeys / 8][4];

  uint32_t q[kDim / 16][4];
  float out[kOut / 8][4] = {};
  float scale[2], top[2] = {-__FLT_MAX__, -__FLT_MAX__}, total[2] = {};

  // `row` has `length` floats.
  __device__ __forceinline__ void load(int r, const float* row, int length, float to_exponent) {
    const int column = threadIdx.x % 4 * 2;
    float2 pairs[kDim / 8];
    float largest = 0;
#pragma unroll
    for (int c = 0; c < kDim / 8; c++) {
      pairs[c] = load_pair(row + column + 8 * c, length - column - 8 * c);
      largest = fmaxf(largest, fmaxf(fabsf(pairs[c].x), fabsf(pairs[c].y)));
    }
    const float stretch = half_scale(warp_reduce(largest, Max(), 4));
    scale[r] = to_exponent / stretch;
#pragma unroll
    for (int c = 0; c < kDim / 8; c++) {
      q[c / 2][c % 2 * 2 + r] = pack_halves(pairs[c].x * stretch, pairs[c].y * stretch);
    }
  }

  __device__ __forceinline__ void score(Tile<kDim / 8> keys, Scores& scores) const {
#pragma unroll
    for (int d = 0; d < kDim / 32; d++) {
#pragma unroll
      for (int j = 0; j < kKeys / 8; j++) {
        uint32_t key[4];
        keys.from(8 * j).read_strip(key, 4 * d);
        mma<Half>(scores[j], q[2 * d], key), mma<Half>(scores[j], q[2 * d + 1], key + 2);
      }
    }
  }

  static __device__ __forceinline__ void mask(int r, int end, int window, Scores& scores) {
#pragma unroll
    for (int e = 0; e < kKeys / 4; e++) {
      const int key = e / 2 * 8 + threadIdx.x % 4 * 2 + e % 2;
      if (key >= end || (kWindowed && key < end - window)) scores[e / 2][2 * r + e % 2] = -INFINITY;
    }
  }

  // Turns scores into weights, of which the largest so far is 2^14, and fades what came before.
  __device__ __forceinline__ void weigh(int r, Scores& scores) {
    const float before = top[r];
#pragma unroll
    for (int e = 0; e < kKeys / 4; e++) top[r] = fmaxf(top[r], scores[e / 2][2 * r + e % 2]);
    top[r] = warp_reduce(top[r], Max(), 4);
    const float fade = power_of_two((before - top[r]) * scale[r]);
    total[r] *= fade;
#pragma unroll
    for (int e = 0; e < kOut / 4; e++) out[e / 2][2 * r + e % 2] *= fade;
#pragma unroll
    for (int e = 0; e < kKeys / 4; e++) {
      float& score = scores[e / 2][2 * r + e % 2];
      total[r] += score = power_of_two(fmaf(score - top[r], scale[r], 14));
    }
  }

  // Two fragments of sums are laid out as one `a`, so the weights never leave their lanes.
  __device__ __forceinline__ void add(Tile<kOut / 8> values, const Scores& weights) {
#pragma unroll
    for (int j = 0; j < kKeys / 16; j++) {
      const float *low = weights[2 * j], *high = weights[2 * j + 1];
      const uint32_t a[] = {pack_halves(low[0], low[1]), pack_halves(low[2], low[3]),
                            pack_halves(high[0], high[1]), pack_halves(high[2], high[3])};
#pragma unroll
      for (int c = 0; c < kOut / 8; c += 2) {
        uint32_t value[4];
        values.from(16 * j).read_transposed(value, c);
        mma<Half>(out[c], a, value), mma<Half>(out[c + 1], a, value + 2);
      }
    }
  }

  __device__ __forceinline__ void store(int r, float* row, int length) const {
    const int column = threadIdx.x % 4 * 2;
    const float share = 1 / warp_reduce(total[r], Sum(), 4);
#pragma unroll
    for (int c = 0; c < kOut / 8; c++) {
      const float2 pair = {out[c][2 * r] * share, out[c][2 * r + 1] * share};
      store_pair(row + column + 8 * c, length - column - 8 * c, pair);
    }
  }
};

// The registers hold this many columns of results. For a larger head, two blocks take half each.
constexpr int kMostOut = 128;

// And the scores of TILE_KEYS keys for heads up to this size. Turing copies through registers.
#if __CUDA_ARCH__ >= 800
constexpr int kLargestRoomy = kWindowed ? 64 : 128;
#else
constexpr int kLargestRoomy = 64;
#endif

// One block for each group and tile of queries. The last tiles see the most keys, and start first.
// Values arrive while the keys are multiplied, and the next keys while the values are.
template <int kDim>
__global__ void __launch_bounds__(kThreads, 1) attend_in_tiles(Problem p) {
  constexpr int kOut = smaller(kDim, kMostOut), kKeys = kDim <= kLargestRoomy ? TILE_KEYS : 32;
  __shared__ uint4 key_chunks[kKeys * kDim / 8], value_chunks[kKeys * kOut / 8];
  const Tile<kDim / 8> keys = {key_chunks};
  const Tile<kOut / 8> values = {value_chunks};
  const unsigned g = blockIdx.x % p.G, tile = (gridDim.x - 1 - blockIdx.x) / p.G;
  const unsigned length = p.length((tile + 1) * TILE_QUERIES - 1);
  const unsigned begin = kWindowed ? max(p.length(tile * TILE_QUERIES), p.window) - p.window : 0;
  const int first_column = kDim > kOut ? blockIdx.y * kOut : 0;
  auto fill = [&](auto to, const Half* cache, unsigned start, int column) {
    const Lines lines(cache + (int64_t)g * p.S * p.Dh, start, length, p.Dh);
    to.template fill<kKeys, kThreads>(lines, column * sizeof(Half), p.wide);
    commit_copies();
  };
  fill(keys, p.keys, begin, 0);

  const unsigned first = tile * TILE_QUERIES + warp_number() * 16;
  auto query = [&](int r) { return first + threadIdx.x % kWarp / 4 + 8 * r; };
  auto width = [&](int r) { return query(r) < p.queries() ? p.Dh : 0; };
  const unsigned all_see = p.length(first);
  const unsigned any_sees = first < p.queries() ? p.length(first + 15) : 0;
  Queries<kDim, kOut, kKeys> own;
  int further[2];  // how many keys beyond `all_see`
#pragma unroll
  for (int r = 0; r < 2; r++) {
    own.load(r, p.q + p.start(g, query(r)), width(r), p.scale);
    further[r] = p.length(query(r)) - all_see;
  }

  for (unsigned start = begin; start < length; start += kKeys) {
    await_copies<0>();
    __syncthreads();
    fill(values, p.values, start, first_column);
    float scores[kKeys / 8][4] = {};
    if (start < any_sees) own.score(keys, scores);

    await_copies<0>();
    __syncthreads();
    if (start + kKeys < length) fill(keys, p.keys, start + kKeys, 0);
    if (start >= any_sees) continue;
    if (start + kKeys > all_see || (kWindowed && any_sees - start > p.window)) {
      const int seen = all_see - start;
      own.mask(0, seen + further[0], p.window, scores);
      own.mask(1, seen + further[1], p.window, scores);
    }
    own.weigh(0, scores), own.weigh(1, scores);
    own.add(values, scores);
  }
#pragma unroll
  for (int r = 0; r < 2; r++) {
    own.store(r, p.y + p.start(g, query(r)) + first_column, width(r) - first_column);
  }
}

}  // namespace

// In attention.cu.
void attend_to_few(const float* q, const kf_f16* keys, const kf_f16* values, int64_t position,
                   int64_t window, float* y, float* partial, int64_t T, int64_t H, int64_t Dh,
                   int64_t G, int64_t S, cudaStream_t stream);

void window_attention(const float* q, const kf_f16* keys, const kf_f16* values, int64_t position,
                      int64_t window, float* y, float* partial, int64_t T, int64_t H, int64_t Dh,
                      int64_t G, int64_t S, cudaStream_t stream) {
  if (T <= kFewTokens) {
    return attend_to_few(q, keys, values, position, window, y, partial, T, H, Dh, G, S, stream);
  }
  Problem p = {q, elements(keys), elements(values), y};
  p.T = T, p.G = G, p.group = H / G, p.S = S, p.position = position, p.Dh = Dh;
  p.window = smaller(window, position + T);
  p.scale = M_LOG2E / sqrt(Dh), p.wide = is_wide(Dh, keys, values);
  const auto kernel = Dh <= 64    ? attend_in_tiles<64>
                      : Dh <= 128 ? attend_in_tiles<128>
                                  : attend_in_tiles<256>;
  const dim3 grid(G * ceil_div(p.queries(), TILE_QUERIES), ceil_div(Dh, kMostOut));
  kernel<<<grid, kThreads, 0, stream>>>(p);
}

#ifndef WINDOWED
void attention(const float* q, const kf_f16* keys, const kf_f16* values, int64_t position, float* y,
               float* partial, int64_t T, int64_t H, int64_t Dh, int64_t G, int64_t S,
               cudaStream_t stream) {
  window_attention(q, keys, values, position, S, y, partial, T, H, Dh, G, S, stream);
}
#endif
