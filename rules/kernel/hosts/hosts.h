// A shared library's ops as a table, for the code through which Python, XLA and tvm-ffi call them.
// That code declares the little that it needs of each host's stable ABI, and links none of them.
#ifndef KFORGE_HOSTS_H_
#define KFORGE_HOSTS_H_

#include <stdbool.h>

#include "kforge/abi.h"

#define KF_EXPORT __attribute__((visibility("default")))

// An integer of any width starts at its first byte, as every supported CPU is little-endian.
typedef union {
  uint64_t bits;
  float f32;
  double f64;
} KfScalar;

typedef enum { KF_INPUT, KF_INOUT, KF_ATTRIBUTE, KF_OUTPUT } KfRole;

typedef struct {
  const char* name;
  KfRole role;
  bool is_tensor, is_optional, takes_bytes_as_blocks, has_default;
  DLDataType dtype;  // of a scalar
  KfScalar usual;    // its default
} KfParameter;

typedef int32_t KfPacked(KfContext*, void* const*);

// Its parameters are the positional ones, the attributes and the outputs, in this order.
typedef struct {
  const char* name;
  KfPacked *run, *infer;
  int32_t positional, arguments, count;
  const KfParameter* parameters;
} KfOp;

extern const KfOp kfi_ops[];  // in the manifest's order

// What one of `args` points to.
typedef struct {
  KfScalar scalar;
  DLTensor tensor;
  int64_t shape[KF_MAX_RANK], strides[KF_MAX_RANK];
} KfArgument;

static inline bool kfi_set_real(const KfParameter* parameter, double value, KfScalar* scalar) {
  *scalar = parameter->dtype.bits == 32 ? (KfScalar){.f32 = value} : (KfScalar){.f64 = value};
  return parameter->dtype.code == kDLFloat;
}

// False if the parameter's type cannot hold it.
static inline bool kfi_set_integer(const KfParameter* parameter, int64_t value, KfScalar* scalar) {
  const DLDataType dtype = parameter->dtype;
  if (dtype.code == kDLFloat) return kfi_set_real(parameter, value, scalar);
  scalar->bits = value;
  const int64_t top = value >> (dtype.code == kDLBool ? 0 : dtype.bits - 1);
  return dtype.code == kDLInt ? top == 0 || top == -1 : top == 0 || top == 1;
}

// Gives the argument a shape of its own, which no other thread can change during the call.
static inline bool kfi_set_shape(KfArgument* argument, int64_t rank, const int64_t* shape) {
  if (rank > KF_MAX_RANK) return false;
  for (int axis = 0; axis < rank; axis++) argument->shape[axis] = shape[axis];
  argument->tensor.ndim = rank;
  argument->tensor.shape = argument->shape;
  return true;
}

enum { KFI_BLOCK = 32 };  // weights, which follow a scale of two bytes

// Reads contiguous bytes of the shape [..., blocks, 34] as q8_0, and [..., blocks, 18] as q4_0.
static inline void kfi_read_as_blocks(DLTensor* tensor) {
  if (tensor->dtype.code != kDLUInt || tensor->dtype.bits != 8 || tensor->ndim < 2) return;
  const int64_t bits = (tensor->shape[tensor->ndim - 1] - 2) * 8;
  if (bits != 4 * KFI_BLOCK && bits != 8 * KFI_BLOCK) return;
  int64_t stride = 1;
  for (int axis = tensor->ndim - 1; tensor->strides && axis >= 0; stride *= tensor->shape[axis--]) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != stride) return;
  }
  tensor->dtype = (DLDataType){KF_DL_BLOCK, bits / KFI_BLOCK, 1};
  tensor->shape[--tensor->ndim - 1] *= KFI_BLOCK;
  tensor->strides = NULL;
}

// The body of __tvm_ffi_<op>.
int kfi_call_from_tvm(const KfOp* op, const void* values, int32_t count);

#endif  // KFORGE_HOSTS_H_
