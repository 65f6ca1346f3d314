// Causal grouped-query attention for a few tokens, in one pass over the cache with an online
// softmax. For many, see flash.cu.
//
// WARPS  the most warps in a block
// KEYS   keys, and values, that each thread has in flight
// SPLIT  keys in each of the parts that a single token's work is divided into, which a second
//        stage joins

#include "kernels/cuda.cuh"

using namespace gpu;

constexpr int kThreads = WARPS * kWarp;

struct Shape {
  int64_t H, S, position, window;
  int Dh, group;
  float scale;
};

// One block for each (token, head) and part of the keys.
//
// A team of `lanes` neighbouring threads holds one query, an octet each, and takes KEYS keys at a
// time. A warp reads neighbouring keys together. With one part the result goes to y; otherwise
// `partial` gets Dh weighted sums, the top score and the total weight.
__global__ void __launch_bounds__(kThreads)
    attend(const float* q, const Half* keys, const Half* values, float* y, float* partial,
           Shape shape, int lanes, bool wide) {
  __shared__ float sums[kThreads * 8];
  const int Dh = shape.Dh, teams = blockDim.x / lanes;
  const int team = threadIdx.x / lanes, d = threadIdx.x % lanes * 8;
  const int64_t query = blockIdx.x, length = shape.position + query / shape.H + 1;
  const int64_t seen = smaller(length, shape.window), size = ceil_div(seen, gridDim.y);
  const int64_t begin = length - seen + blockIdx.y * size;
  const int64_t end = smaller(begin + size, length);
  const int64_t cache = query % shape.H / shape.group * shape.S * Dh;

  const Octet mine = load(q + query * Dh, d, Dh, wide);
  Octet out = {};
  float top = -__FLT_MAX__, total = 0;
  // A whole warp stays in the loop while any of its teams has a key, for the shuffles.
  const int first_team = threadIdx.x / kWarp * kWarp / lanes;
  for (int64_t start = begin; start + first_team < end; start += KEYS * teams) {
    Packed<Half> key[KEYS], value[KEYS];
    in_one_batch(wide, [&](bool wide) {
#pragma unroll
      for (int u = 0; u < KEYS; u++) {
        const int64_t j = start + u * teams + team;
        key[u] = fetch(keys + cache + j * Dh, d, j < end ? Dh : 0, wide);
        value[u] = fetch(values + cache + j * Dh, d, j < end ? Dh : 0, wide);
      }
    });
    const float before = top;
    float scores[KEYS];
#pragma unroll
    for (int u = 0; u < KEYS; u++) {
      const int64_t first = start + u * teams;
      scores[u] = -INFINITY;
      if (first + first_team >= end) continue;
      const float score = warp_reduce(dot(mine, unpack(key[u])), Sum(), lanes);
      if (first + team < end) scores[u] = score, top = fmaxf(top, score);
    }
    const float fade = expf((before - top) * shape.scale);
    total *= fade;
#pragma unroll
    for (int e = 0; e < 8; e++) out.at[e] *= fade;
#pragma unroll
    for (int u = 0; u < KEYS; u++) {
      const float weight = expf((scores[u] - top) * shape.scale);
      const Octet row = unpack(value[u]);
      total += weight;
#pragma unroll
      for (int e = 0; e < 8; e++) out.at[e] += weight * row.at[e];
    }
  }

  const float block_top = block_reduce(top, Max()), fade = expf((top - block_top) * shape.scale);
#pragma unroll
  for (int e = 0; e < 8; e++) sums[threadIdx.x * 8 + e] = out.at[e] * fade;
  total = block_reduce(d == 0 ? total * fade : 0, Sum());  // Its barriers publish `sums` too.
  const bool whole = gridDim.y == 1;
  float* result = whole ? y + query * Dh : partial + (blockIdx.y * shape.H + query) * (Dh + 2);
  for (int i = threadIdx.x; i < Dh; i += blockDim.x) {
    float sum = 0;
    for (int other = 0; other < teams; other++) sum += sums[other * lanes * 8 + i];
    result[i] = whole ? sum / total : sum;
  }
  if (!whole && threadIdx.x == 0) result[Dh] = block_top, result[Dh + 1] = total;
}

// One block for each head, one thread for each of its columns.
__global__ void join_parts(const float* partial, float* y, int parts, Shape shape) {
  const int Dh = shape.Dh;
  const int64_t stride = shape.H * (Dh + 2);
  const float* part = partial + (int64_t)blockIdx.x * (Dh + 2);
  float top = -__FLT_MAX__, sum = 0, total = 0;
  for (int p = 0; p < parts; p++) top = fmaxf(top, part[p * stride + Dh]);
  for (int p = 0; p < parts; p++, part += stride) {
    const float weight = expf((part[Dh] - top) * shape.scale);
    sum += weight * part[threadIdx.x];
    total += weight * part[Dh + 1];
  }
  y[(int64_t)blockIdx.x * Dh + threadIdx.x] = sum / total;
}

void attend_to_few(const float* q, const kf_f16* keys, const kf_f16* values, int64_t position,
                   int64_t window, float* y, float* partial, int64_t T, int64_t H, int64_t Dh,
                   int64_t G, int64_t S, cudaStream_t stream) {
  // One token's heads alone would leave most of a GPU idle. More parts than this would fill it no
  // further, and the second stage takes them one by one.
  constexpr int kMostParts = 64;
  const int64_t seen = smaller(position + T, window);
  const int parts = T == 1 ? smaller(ceil_div(seen, SPLIT), kMostParts) : 1;
  const Shape shape = {H, S, position, seen, (int)Dh, (int)(H / G), 1 / sqrtf(Dh)};
  int lanes = 1;
  while (8 * lanes < Dh) lanes *= 2;
  // A short text needs few teams, and each one more adds to the final reduction.
  const int64_t teams = ceil_div(ceil_div(seen, parts), KEYS);
  const int threads = smaller(ceil_div(teams * lanes, kWarp) * kWarp, kThreads);
  attend<<<dim3(T * H, parts), threads, 0, stream>>>(
      q, elements(keys), elements(values), y, partial, shape, lanes, is_wide(Dh, q, keys, values));
  if (parts > 1) join_parts<<<H, Dh, 0, stream>>>(partial, y, parts, shape);
}
