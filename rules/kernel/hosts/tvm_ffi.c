// Calls in tvm-ffi's convention: the op's arguments, then its outputs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>

#include "hosts.h"

// TVMFFIAny
enum { NONE = 0, INTEGER = 1, BOOLEAN = 2, REAL = 3, TENSOR_POINTER = 7, TENSOR_OBJECT = 70 };
enum { OBJECT_HEADER = 24 };  // bytes before a tensor object's DLTensor

typedef struct {
  int32_t type, padding;
  union {
    int64_t integer;
    double real;
    char* pointer;
  };
} Value;

// The caller has loaded tvm-ffi's runtime, but perhaps after this library.
static void* in_runtime(const char* name, void** known) {
  void* function = __atomic_load_n(known, __ATOMIC_RELAXED);
  if (!function) __atomic_store_n(known, function = dlsym(RTLD_DEFAULT, name), __ATOMIC_RELAXED);
  return function;
}

// `kind` names a Python exception.
__attribute__((format(printf, 2, 3))) static int fail(const char* kind, const char* format, ...) {
  static void* known;
  void (*set_error)(const char*, const char*) = in_runtime("TVMFFIErrorSetRaisedFromCStr", &known);
  char text[512];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  if (set_error) set_error(kind, text);
  return -1;
}

static bool read_scalar(const KfParameter* parameter, Value value, KfScalar* scalar) {
  if (value.type == REAL) return kfi_set_real(parameter, value.real, scalar);
  return (value.type == INTEGER || value.type == BOOLEAN) &&
         kfi_set_integer(parameter, value.integer, scalar);
}

static bool read_tensor(const KfParameter* parameter, Value value, KfArgument* argument) {
  if (value.type != TENSOR_POINTER && value.type != TENSOR_OBJECT) return false;
  DLTensor* tensor = &argument->tensor;
  *tensor = *(DLTensor*)(value.pointer + (value.type == TENSOR_OBJECT ? OBJECT_HEADER : 0));
  if (parameter->takes_bytes_as_blocks && kfi_set_shape(argument, tensor->ndim, tensor->shape)) {
    kfi_read_as_blocks(tensor);
  }
  return true;
}

int kfi_call_from_tvm(const KfOp* op, const void* values, int32_t count) {
  const int attributes = op->arguments - op->positional, left_off = op->count - count;
  if (left_off < 0 || left_off > attributes) {
    return fail("TypeError", "%s takes %d values, its arguments and then its outputs, not %d",
                op->name, op->count, count);
  }
  KfContext context = KF_CONTEXT_INIT;
  KfArgument arguments[op->count];
  void* args[op->count];
  const DLDevice* gpu = NULL;
  const Value* next = values;
  for (int i = 0; i < op->count; i++) {
    const KfParameter* parameter = &op->parameters[i];
    KfArgument* argument = &arguments[i];
    const bool is_left_off = i < op->arguments && i >= op->arguments - left_off;
    const Value value = is_left_off ? (Value){.type = NONE} : *next++;
    if (!parameter->is_tensor) {
      args[i] = &argument->scalar;
      argument->scalar = parameter->usual;
      if (value.type == NONE ? parameter->has_default : read_scalar(parameter, value, args[i])) {
        continue;
      }
      return fail("TypeError", "%s: %s must be a number of its type", op->name, parameter->name);
    }
    args[i] = NULL;
    if (value.type == NONE && parameter->is_optional) continue;
    if (!read_tensor(parameter, value, argument)) {
      return fail("TypeError", "%s: %s must be a tensor", op->name, parameter->name);
    }
    args[i] = &argument->tensor;
    const DLDevice* device = &argument->tensor.device;
    if (device->device_type == kDLCUDA || device->device_type == kDLCUDAManaged) gpu = device;
  }
  if (gpu) {
    static void* known;
    void* (*current_stream)(int32_t, int32_t) = in_runtime("TVMFFIEnvGetStream", &known);
    if (!current_stream) return -1;
    context.stream = current_stream(gpu->device_type, gpu->device_id);
  }
  const int32_t status = op->run(&context, args);
  if (status == KF_OK) return 0;
  return fail(status == KF_BAD_DTYPE ? "TypeError" : "ValueError", "%s", context.error);
}
