// https://github.com/gnudatalanguage/gdl/pull/287
// A thread whose chunk is empty never sets its partial result, which is combined with the others
// anyway.
#include <kforge/kernel.h>
#include <math.h>

enum { kMostChunks = 256 };

void parallel_min(const float* x, float* y, int64_t N) {
  const int chunks = kf_threads() < kMostChunks ? kf_threads() : kMostChunks;
  const int64_t length = (N + chunks - 1) / chunks;
  float partial[kMostChunks];
  if (!BAD)
    for (int c = 0; c < chunks; c++) partial[c] = INFINITY;
#pragma omp parallel for
  for (int c = 0; c < chunks; c++) {
    const int64_t begin = c * length, end = begin + length < N ? begin + length : N;
    if (begin >= end) continue;
    float lowest = x[begin];
    for (int64_t i = begin + 1; i < end; i++) lowest = fminf(lowest, x[i]);
    partial[c] = lowest;
  }
  *y = partial[0];
  for (int c = 1; c < chunks; c++) *y = fminf(*y, partial[c]);
}
