// https://github.com/pytorch/pytorch/pull/60079
// The zero point is added after a saturating conversion to 32 bits, so a huge value wraps and
// clamps to 0.
#include <kforge/kernel.h>
#include <math.h>

// Converts as Arm's instruction does.
static int32_t saturate(float value) {
  return value >= 0x1p31f ? INT32_MAX : value > -0x1p31f ? (int32_t)value : INT32_MIN;
}

void quantize_u8(const float* x, float scale, int32_t zero_point, uint8_t* y, int64_t N) {
  for (int64_t i = 0; i < N; i++) {
    int64_t level = (int64_t)saturate(rintf(x[i] / scale)) + zero_point;
    if (BAD) level = (int32_t)level;
    y[i] = level < 0 ? 0 : level > 255 ? 255 : level;
  }
}
