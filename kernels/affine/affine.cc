// Computes in f32 throughout, and reads both factors as they are stored.
#include "kernels/affine/dots.h"
#include "kernels/affine/panels.h"

void affine(const float* x, const W* weight, const float* bias, bool with_gelu, float* y, int64_t T,
            int64_t K, int64_t N) {
  const layer::Call call = {x, weight, bias, with_gelu, y, T, K, N};
  if (!layer::try_dots(call)) layer::run_panels(call);
}
