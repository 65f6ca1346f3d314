// What a custom op library needs from CUDA, beyond its kernels.
#include <kforge/device.h>

#include "rules/onnx/custom_op.h"

const char* kfo_cuda_copy(void* to, const void* from, size_t bytes, int device, void* stream) {
  bool entered;
  cudaError_t error = kf_enter_device(device, &entered);
  if (!error) error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
  if (entered) kf_leave_device();
  return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}
