#include "kernels/simd.h"
#include "kernels/threads.h"

using namespace simd;

void swiglu_backward(const float* gate, const float* up, const float* d_y, float* d_gate,
                     float* d_up, int64_t T, int64_t D) {
  threads::split(ceil_div(T * D, kLanes), 2 * kLanes, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin * kLanes; i < end * kLanes; i += kLanes) {
      const int64_t left = T * D - i;
      const Vec g = load(gate + i, left), incoming = load(d_y + i, left);
      // The sigmoids of g and of -g, in a form that neither overflows nor cancels.
      const Vec e = exp_nonpositive(g < 0 ? g : -g), large = 1 / (1 + e), small = e * large;
      const Vec opened = g < 0 ? small : large, closed = g < 0 ? large : small;
      store(d_gate + i, opened * (1 + g * closed) * load(up + i, left) * incoming, left);
      store(d_up + i, g * opened * incoming, left);
    }
  });
}
