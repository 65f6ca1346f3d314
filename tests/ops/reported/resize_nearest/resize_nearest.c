// https://github.com/opencv/opencv/pull/29825
// Source columns come from a step rounded to 16 fractional bits, whose error grows along the row.
#include <kforge/kernel.h>

static int64_t source_column(int64_t column, int64_t from, int64_t to) {
#if BAD
  const int64_t step = (from * 65536 + to / 2) / to;
  const int64_t source = (column * step + step / 2 - (from & 1)) >> 16;
  return source < from ? source : from - 1;
#else
  return (2 * column + 1) * from / (2 * to);
#endif
}

void resize_nearest(const uint8_t* x, int64_t width, uint8_t* y, int64_t H, int64_t W) {
  for (int64_t h = 0; h < H; h++, x += W, y += width)
    for (int64_t i = 0; i < width; i++) y[i] = x[source_column(i, W, width)];
}
