#include "kernels/simd.h"
#include "kernels/threads.h"

// Finds the best chunk with vector instructions, and searches only that one element by element.
static int64_t argmax_row(const float* x, int64_t C) {
  constexpr int64_t kChunk = 256;
  int64_t start = 0;
  float top = -simd::kInfinity;
  for (int64_t c = 0; c < C; c += kChunk) {
    const float largest = simd::largest(x + c, simd::min(kChunk, C - c));
    if (largest > top) top = largest, start = c;
  }
  if (top == -simd::kInfinity) return 0;  // NaN counts as that too.
  while (x[start] != top) start++;
  return start;
}

void argmax(const float* x, int32_t* index, int64_t R, int64_t C) {
  threads::for_each(R, C, [=](int64_t r) { index[r] = argmax_row(x + r * C, C); });
}
