// https://github.com/pytorch/pytorch/issues/120597
// Only a zero divisor is guarded, but dividing the most negative integer by -1 also traps on x86.
#include <kforge/kernel.h>
#include <math.h>

void int_fmod(const int64_t* a, const int64_t* b, int64_t* y, int64_t N) {
  for (int64_t i = 0; i < N; i++) y[i] = b[i] == 0 || (!BAD && b[i] == -1) ? 0 : a[i] % b[i];
}
