// The same kernel as tvm-ffi's own C++ interface exports it, with the same checks.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include "add.c"

using tvm::ffi::TensorView;

static void bound(TensorView a, TensorView b, double scale, TensorView y) {
  for (const TensorView& tensor : {a, b, y}) {
    const bool fits = tensor.ndim() == 1 && tensor.size(0) == a.size(0) && tensor.IsContiguous() &&
                      tensor.dtype() == DLDataType{kDLFloat, 32, 1} &&
                      tensor.device().device_type == kDLCPU;
    if (!fits) TVM_FFI_THROW(ValueError) << "wrong tensor";
  }
  add((float*)a.data_ptr(), (float*)b.data_ptr(), scale, (float*)y.data_ptr(), a.size(0));
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add, bound)
