// https://github.com/OpenNMT/CTranslate2/issues/351
// The last, partial vector of a row is padded with zeros, and those lanes join the sum of
// exponentials.
#include <kforge/kernel.h>
#include <math.h>

enum { kLanes = 8 };

void log_softmax(const float* x, float* y, int64_t R, int64_t C) {
#pragma omp parallel for
  for (int64_t r = 0; r < R; r++) {
    const float* row = x + r * C;
    double top = -INFINITY, sum = 0;
    for (int64_t c = 0; c < C; c++) top = fmax(top, row[c]);
    for (int64_t c = 0; c < C; c += kLanes) {
      const int filled = C - c < kLanes ? C - c : kLanes;
      float lanes[kLanes] = {0};
      for (int i = 0; i < filled; i++) lanes[i] = row[c + i];
      for (int i = 0; i < (BAD ? kLanes : filled); i++) sum += exp(lanes[i] - top);
    }
    const double log_sum = log(sum);
    for (int64_t c = 0; c < C; c++) y[r * C + c] = row[c] - top - log_sum;
  }
}
