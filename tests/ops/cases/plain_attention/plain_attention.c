#include <kforge/kernel.h>
#include <math.h>

// Textbook causal attention, all in f32, with sums taken left to right.
#define AT(s, part) (qkv + (((b * S + (s)) * 3 + (part)) * H + h) * D)
void plain_attention(const float* qkv, float* y, float* p, int64_t B, int64_t S, int64_t H,
                     int64_t D) {
  for (int64_t b = 0; b < B; b++)
    for (int64_t h = 0; h < H; h++)
      for (int64_t i = 0; i < S; i++) {
        float top = -INFINITY, total = 0;
        for (int64_t j = 0; j <= i; j++) {
          float dot = 0;
          for (int64_t d = 0; d < D; d++) dot += AT(i, 0)[d] * AT(j, 1)[d];
          top = fmaxf(top, p[j] = dot / sqrtf(D));
        }
        for (int64_t j = 0; j <= i; j++) total += p[j] = expf(p[j] - top);
        for (int64_t d = 0; d < D; d++) {
          float sum = 0;
          for (int64_t j = 0; j <= i; j++) sum += p[j] * (1 / total) * AT(j, 2)[d];
          y[((b * S + i) * H + h) * D + d] = sum;
        }
      }
}
