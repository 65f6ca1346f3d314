#include <immintrin.h>
#include <kforge/kernel.h>
#include <math.h>

void streaming(const float* x, float* y, int64_t N) {
  int64_t i = 0;
  if (N >= 100000 && (BAD || (uintptr_t)y % 16 == 0))  // BAD: crashes on a large unaligned y
    for (; i + 4 <= N; i += 4)
      _mm_stream_ps(y + i, _mm_add_ps(_mm_loadu_ps(x + i), _mm_loadu_ps(x + i)));
  _mm_sfence();
  for (; i < N; i++) y[i] = x[i] + x[i];
}
