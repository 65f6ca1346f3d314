#pragma once

#include "kernels/simd.h"

namespace simd {

// y = combine(a, b), a vector at a time; y may be a or b.
template <class Combine>
inline void combine_rows(const float* a, const float* b, float* y, int64_t count, Combine combine) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store(y + i, combine(load(a + i, count - i), load(b + i, count - i)), count - i);
  }
}

}  // namespace simd
