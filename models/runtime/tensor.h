#pragma once

#include <kforge/abi.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>

namespace kf {

constexpr DLDataType kF32 = {kDLFloat, 32, 1};
constexpr DLDataType kF16 = {kDLFloat, 16, 1};
constexpr DLDataType kBF16 = {kDLBfloat, 16, 1};
constexpr DLDataType kI32 = {kDLInt, 32, 1};
constexpr DLDataType kQ8_0 = {KF_DL_BLOCK, 8, 1};
constexpr DLDataType kQ4_0 = {KF_DL_BLOCK, 4, 1};

// A quantised type stores this many weights of a row together, after their f16 scale.
constexpr int kBlock = 32;

constexpr bool operator==(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

constexpr bool is_quantized(DLDataType dtype) { return dtype.code == KF_DL_BLOCK; }

constexpr int64_t bytes_of(DLDataType dtype, int64_t elements) {
  if (!is_quantized(dtype)) return elements * (dtype.bits / 8);
  return elements / kBlock * (2 + kBlock * dtype.bits / 8);
}

using Shape = std::initializer_list<int64_t>;

// A contiguous DLTensor that carries its own shape. It does not own its data.
class Tensor {
 public:
  static constexpr int kMaxRank = 8;

  Tensor() : Tensor(nullptr, {kDLCPU, 0}, kF32, {}) {}
  Tensor(const void* data, DLDevice device, DLDataType dtype, Shape shape)
      : Tensor(data, device, dtype, shape.begin(), shape.size()) {}
  Tensor(const void* data, DLDevice device, DLDataType dtype, const int64_t* shape, int rank)
      : dl_{const_cast<void*>(data), device, rank, dtype, nullptr, nullptr, 0} {
    for (int axis = 0; axis < rank; axis++) shape_[axis] = shape[axis];
  }

  // What kernels take. It lasts until this object moves.
  operator DLTensor*() const {
    dl_.shape = shape_;
    return &dl_;
  }

  void* data() const { return dl_.data; }
  DLDataType dtype() const { return dl_.dtype; }
  int rank() const { return dl_.ndim; }
  int64_t dim(int axis) const { return shape_[axis]; }
  int64_t bytes() const { return bytes_of(dl_.dtype, elements()); }

  int64_t elements() const {
    int64_t count = 1;
    for (int axis = 0; axis < dl_.ndim; axis++) count *= shape_[axis];
    return count;
  }

  // Whether both are the same view of the same memory.
  bool operator==(const Tensor& other) const {
    return data() == other.data() && dtype() == other.dtype() &&
           std::equal(shape_, shape_ + rank(), other.shape_, other.shape_ + other.rank());
  }

  // The same elements in another shape.
  Tensor view(Shape shape) const { return {dl_.data, dl_.device, dl_.dtype, shape}; }

  // tensor[begin : begin + count]
  Tensor rows(int64_t begin, int64_t count) const {
    Tensor part = *this;
    part.dl_.data = static_cast<char*>(dl_.data) + begin * (bytes() / shape_[0]);
    part.shape_[0] = count;
    return part;
  }

 private:
  mutable DLTensor dl_;
  mutable int64_t shape_[kMaxRank] = {};
};

}  // namespace kf
