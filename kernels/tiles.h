// Transposing, and the register-blocked core of attention's products.
#pragma once

#include "kernels/simd.h"

namespace simd {

// to[column][row] = from[row][column]
inline void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                      int64_t rows, int64_t columns) {
  const int64_t whole_rows = rows & -4, whole_columns = columns & -4;
  for (int64_t c = 0; c < whole_columns; c += 4) {
    for (int64_t r = 0; r < whole_rows; r += 4) {
      Quad q[4];
      SIMD_UNROLL
      for (int i = 0; i < 4; i++) q[i] = read<Quad>(from + (r + i) * from_stride + c);
      transpose(q[0], q[1], q[2], q[3]);
      SIMD_UNROLL
      for (int i = 0; i < 4; i++) store(to + (c + i) * to_stride + r, q[i]);
    }
  }
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = r < whole_rows ? whole_columns : 0; c < columns; c++) {
      to[c * to_stride + r] = from[r * from_stride + c];
    }
  }
}

// c[r][:] += sum over k of a[r * row_stride + k * depth_stride] * b[k][:], for kRows rows. Unless
// kAdds, c starts at zero.
//
// Each element of a is broadcast, so a needs no packing, c stays in registers, and nothing is
// summed across lanes.
template <int kRows, bool kAdds, int kVectors>
SIMD_INLINE void multiply_add(const float* a, int64_t row_stride, int64_t depth_stride,
                              const Vec (*b)[kVectors], int64_t depth, Vec (*c)[kVectors]) {
  auto each = [](auto body) SIMD_LAMBDA {
    SIMD_UNROLL
    for (int i = 0; i < kRows * kVectors; i++) body(i / kVectors, i % kVectors);
  };
  Vec sum[kRows][kVectors];
  each([&](int r, int v) SIMD_LAMBDA { sum[r][v] = kAdds ? c[r][v] : Vec{}; });
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; k++, a += depth_stride) {
    each([&](int r, int v) SIMD_LAMBDA { sum[r][v] += splat(a[r * row_stride]) * b[k][v]; });
  }
  each([&](int r, int v) SIMD_LAMBDA { c[r][v] = sum[r][v]; });
}

}  // namespace simd
