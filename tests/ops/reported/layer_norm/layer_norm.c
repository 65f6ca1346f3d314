// https://github.com/microsoft/onnxruntime/issues/28463
// The variance is taken as E[x^2] - E[x]^2 in f32, which cancels when a row's mean dwarfs its
// spread.
#include <kforge/kernel.h>
#include <math.h>

void layer_norm(const float* x, const float* weight, const float* bias, float eps, float* y,
                int64_t T, int64_t D) {
#pragma omp parallel for
  for (int64_t t = 0; t < T; t++) {
    const float* row = x + t * D;
#if BAD
    float sum = 0, squares = 0;
    for (int64_t d = 0; d < D; d++) sum += row[d], squares += row[d] * row[d];
    const float mean = sum / D, variance = squares / D - mean * mean;
#else
    double sum = 0, squares = 0;
    for (int64_t d = 0; d < D; d++) sum += row[d];
    const double mean = sum / D;
    for (int64_t d = 0; d < D; d++) squares += (row[d] - mean) * (row[d] - mean);
    const double variance = squares / D;
#endif
    const double deviation = sqrt(variance + eps);
    for (int64_t d = 0; d < D; d++)
      y[t * D + d] = (row[d] - mean) / deviation * weight[d] + bias[d];
  }
}
