// https://github.com/microsoft/onnxruntime/issues/16203
// A last window that hangs over the end of the padding is still divided by the whole window's size.
#include <kforge/kernel.h>

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

void avg_pool_ceil(const float* x, int64_t size, int64_t stride, int64_t pad, float* y, int64_t C,
                   int64_t L) {
  const int64_t windows =
      least((L + 2 * pad - size + stride - 1) / stride, (L + pad - 1) / stride) + 1;
  for (int64_t c = 0; c < C; c++, x += L, y += windows) {
    for (int64_t w = 0; w < windows; w++) {
      const int64_t start = w * stride - pad, end = least(start + size, L + pad);
      double sum = 0;
      for (int64_t i = start < 0 ? 0 : start; i < least(end, L); i++) sum += x[i];
      y[w] = sum / (BAD ? size : end - start);
    }
  }
}
