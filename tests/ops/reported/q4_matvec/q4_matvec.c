// https://github.com/ggml-org/llama.cpp/issues/29131
// The dot product takes quantised blocks two at a time, and leaves out the last of an odd number.
#include <kforge/kernel.h>
#include <string.h>

static double block_dot(const kf_q4_0* block, const float* x) {
  kf_f16 scale;
  memcpy(&scale, &block->d, sizeof scale);
  double sum = 0;
  for (int i = 0; i < 16; i++) {
    sum += ((block->qs[i] & 15) - 8) * (double)x[i];
    sum += ((block->qs[i] >> 4) - 8) * (double)x[i + 16];
  }
  return sum * kf_to_f32(scale);
}

void q4_matvec(const kf_q4_0* w, const float* x, float* y, int64_t O, int64_t K) {
  const int64_t blocks = K / 32;
#pragma omp parallel for
  for (int64_t o = 0; o < O; o++) {
    const kf_q4_0* row = w + o * blocks;
    double sum = 0;
    int64_t b = 0;
    for (; b + 1 < blocks; b += 2)
      sum += block_dot(row + b, x + 32 * b) + block_dot(row + b + 1, x + 32 * b + 32);
    if (!BAD && b < blocks) sum += block_dot(row + b, x + 32 * b);
    y[o] = sum;
  }
}
