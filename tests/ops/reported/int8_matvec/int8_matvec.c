// https://github.com/ggml-org/ggml/issues/1393
// The weight's sign is moved onto the activation in 8 bits, where the negative of -128 is -128.
#include <kforge/kernel.h>

void int8_matvec(const int8_t* w, const int8_t* x, int32_t* y, int64_t O, int64_t K) {
  for (int64_t o = 0; o < O; o++, w += K) {
    int32_t sum = 0;
    for (int64_t k = 0; k < K; k++) {
      const uint8_t magnitude = w[k] < 0 ? -w[k] : w[k];
      const int flipped = w[k] < 0 ? -x[k] : x[k];
      sum += magnitude * (BAD ? (int8_t)flipped : flipped);
    }
    y[o] = sum;
  }
}
