// Stands in for XLA on a GPU, with its real header: calls stream_of on the emulator's memory.
#include <stdio.h>

#include "xla/ffi/api/c_api.h"

extern "C" {
XLA_FFI_Handler kf_host1_xla_cuda, kf_host1_xla_cpu;
int cudaMalloc(void**, size_t), cudaStreamCreate(void**), cudaStreamSynchronize(void*);
int cudaMemcpy(void*, const void*, size_t, int);
}

static void* stream;
static int32_t device;

int main() {
  XLA_FFI_Api api = {.struct_size = XLA_FFI_Api_STRUCT_SIZE};
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    args->stream = stream;
    return nullptr;
  };
  api.XLA_FFI_DeviceOrdinal_Get = [](XLA_FFI_DeviceOrdinal_Get_Args* args) -> XLA_FFI_Error* {
    args->device_ordinal = device;
    return nullptr;
  };
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* args) {
    puts(args->message);
    return (XLA_FFI_Error*)&stream;
  };

  int64_t three = 3, two = 2, written[2];
  XLA_FFI_Buffer x = {.rank = 1, .dims = &three}, handle = {.rank = 1, .dims = &two};
  cudaMalloc(&x.data, 16), cudaMalloc(&handle.data, 16), cudaStreamCreate(&stream);
  uint64_t words[] = {0, 0, 0x12002, 0x14000};  // the first op, on f32 and i64
  XLA_FFI_Array array = {XLA_FFI_DataType_S64, 4, words};
  void *operands[] = {&x}, *results[] = {&handle}, *attributes[] = {&array};
  XLA_FFI_CallFrame frame = {.api = &api,
                             .args = {.size = 1, .args = operands},
                             .rets = {.size = 1, .rets = results},
                             .attrs = {.size = 1, .attrs = attributes}};
  if (kf_host1_xla_cuda(&frame)) return 1;
  cudaStreamSynchronize(stream), cudaMemcpy(written, handle.data, sizeof written, 4);
  printf("%d elements, on XLA's stream: %d\n", (int)written[0], written[1] == (int64_t)stream);
  device = 5;
  if (!kf_host1_xla_cuda(&frame)) return 1;
  words[0] = 1, three = 3, two = 4, device = 0;  // probe, which has only a CPU kernel
  if (!kf_host1_xla_cuda(&frame)) return 1;
  api.struct_size = offsetof(XLA_FFI_Api, XLA_FFI_DeviceOrdinal_Get);
  return !kf_host1_xla_cuda(&frame);
}
