// One node of a model: its attributes are read once, and each run becomes a call of an entry point.
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "rules/onnx/ort.h"

typedef union {
  double f64;
  float f32;
  int64_t whole;  // a narrower integer is its first bytes, as every target is little-endian
} Scalar;

// Several threads may run it at once, so nothing changes it.
typedef struct {
  const OrtApi* api;
  const KfOperator* spec;
  KfTeam* team;
  Scalar attributes[];  // by parameter
} Node;

typedef struct {
  DLTensor tensor;
  int64_t shape[KF_MAX_RANK];
} Argument;

__attribute__((format(printf, 3, 4))) static OrtStatus* refuse(const Node* node, OrtErrorCode code,
                                                               const char* format, ...) {
  char text[512];
  const int used = snprintf(text, sizeof text, "%.100s: ", node->spec->name);
  va_list values;
  va_start(values, format);
  vsnprintf(text + used, sizeof text - used, format, values);
  va_end(values);
  return node->api->CreateStatus(code, text);
}

// ---- Attributes

typedef enum { ABSENT, WHOLE, REAL, OTHER } Found;

// ONNX's floats have 32 bits, so an f64 may also come as a tensor of one double.
static Found read_tensor_attribute(const OrtApi* api, const OrtKernelInfo* info, const char* name,
                                   KfNumber* number) {
  OrtAllocator* allocator;
  OrtValue* value;
  if (!kfo_succeeds(api, api->GetAllocatorWithDefaultOptions(&allocator)) ||
      !kfo_succeeds(api, api->KernelInfoGetAttribute_tensor(info, name, allocator, &value))) {
    return ABSENT;
  }
  size_t rank;
  int64_t shape[KF_MAX_RANK];
  ONNXTensorElementDataType type;
  void* data;
  const bool is_double = kfo_succeeds(api, kfo_read_shape(api, value, &rank, shape, &type)) &&
                         rank == 0 && type == ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE &&
                         kfo_succeeds(api, api->GetTensorMutableData(value, &data));
  if (is_double) memcpy(&number->real, data, sizeof number->real);
  api->ReleaseValue(value);
  return is_double ? REAL : OTHER;
}

// The runtime fails alike for a missing attribute and for one of another kind, so try every kind.
static Found read_attribute(const OrtApi* api, const OrtKernelInfo* info, const char* name,
                            KfNumber* number) {
  float real;
  if (kfo_succeeds(api, api->KernelInfoGetAttribute_int64(info, name, &number->whole)))
    return WHOLE;
  if (kfo_succeeds(api, api->KernelInfoGetAttribute_float(info, name, &real))) {
    number->real = real;
    return REAL;
  }
  // Each of these gives a size, which stays 0 for an attribute of another kind.
  size_t sizes[3] = {0};
  kfo_succeeds(api, api->KernelInfoGetAttribute_string(info, name, NULL, &sizes[0]));
  kfo_succeeds(api, api->KernelInfoGetAttributeArray_float(info, name, NULL, &sizes[1]));
  kfo_succeeds(api, api->KernelInfoGetAttributeArray_int64(info, name, NULL, &sizes[2]));
  if (sizes[0] || sizes[1] || sizes[2]) return OTHER;
  return read_tensor_attribute(api, info, name, number);
}

static OrtStatus* set_attribute(Node* node, const OrtKernelInfo* info, int index) {
  const KfParameter* parameter = &node->spec->parameters[index];
  const KfOnnxType* type = &kfo_types[node->spec->types[index]];
  const bool is_real = type->dlpack.code == kDLFloat;
  KfNumber number;
  const Found found = read_attribute(node->api, info, parameter->name, &number);
  if (found == ABSENT && !parameter->has_default) {
    return refuse(node, ORT_INVALID_ARGUMENT, "the attribute %s is missing", parameter->name);
  }
  if (found == OTHER || (found == REAL && !is_real)) {
    return refuse(node, ORT_INVALID_ARGUMENT, "the attribute %s must be one %s", parameter->name,
                  is_real ? "float" : "int");
  }
  if (found == ABSENT) number = parameter->fallback;
  if (found == WHOLE && is_real) number.real = (double)number.whole;
  if (!is_real && (number.whole < type->least || number.whole > type->most)) {
    return refuse(node, ORT_INVALID_ARGUMENT, "the attribute %s is out of range: %" PRId64,
                  parameter->name, number.whole);
  }
  node->attributes[index] = !is_real                        ? (Scalar){.whole = number.whole}
                            : type->bytes == sizeof(double) ? (Scalar){.f64 = number.real}
                                                            : (Scalar){.f32 = (float)number.real};
  return NULL;
}

OrtStatus* kfo_create_node(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info,
                           void** created) {
  const KfCustomOp* custom = (const KfCustomOp*)op;
  const KfOperator* spec = custom->spec;
  Node* node = calloc(1, sizeof(Node) + spec->count * sizeof(Scalar));
  if (!node) return api->CreateStatus(ORT_FAIL, "out of memory");
  *node = (Node){custom->api, spec};
  OrtStatus* status = NULL;
  for (int i = 0; i < spec->count && !status; i++) {
    if (spec->parameters[i].role == KF_ATTRIBUTE) status = set_attribute(node, info, i);
  }
  if (!status) status = kfo_join_team(custom, info, &node->team);
  if (status) free(node);
  *created = status ? NULL : node;
  return status;
}

void kfo_destroy_node(void* node) {
  if (node) kfo_leave_team(((Node*)node)->team);
  free(node);
}

// ---- Runs

static int64_t elements(const DLTensor* tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

// [..., BLOCKS, BYTES] of uint8 becomes [..., WEIGHTS] of the type whose blocks have that size.
static OrtStatus* as_blocks(const Node* node, const char* name, DLTensor* tensor) {
  const int64_t bytes = tensor->ndim < 2 ? 0 : tensor->shape[tensor->ndim - 1];
  const KfOnnxType* type = kfo_types;
  while (type->bytes && !(type->dlpack.code == KF_DL_BLOCK && type->bytes == bytes)) type++;
  if (!type->bytes) {
    return refuse(node, ORT_INVALID_ARGUMENT, "%s is quantised, so its shape must end in %s", name,
                  kfo_block_shapes);
  }
  tensor->dtype = type->dlpack;
  tensor->shape[--tensor->ndim - 1] *= KF_BLOCK_WEIGHTS;
  return NULL;
}

static OrtStatus* read_input(const Node* node, OrtKernelContext* context, int index,
                             DLTensor* tensor, bool* is_absent) {
  const OrtApi* api = node->api;
  const KfParameter* parameter = &node->spec->parameters[index];
  const KfOnnxType* type = &kfo_types[node->spec->types[index]];
  const OrtValue* value = NULL;
  size_t count;
  KFO_TRY(api->KernelContext_GetInputCount(context, &count));
  if ((size_t)parameter->input < count) {
    KFO_TRY(api->KernelContext_GetInput(context, parameter->input, &value));
  }
  *is_absent = !value;
  if (!value && parameter->optional) return NULL;
  if (!value) return refuse(node, ORT_INVALID_ARGUMENT, "%s is missing", parameter->name);
  size_t rank;
  ONNXTensorElementDataType given;
  KFO_TRY(kfo_read_shape(api, value, &rank, tensor->shape, &given));
  if ((int)given != type->onnx) {
    return refuse(node, ORT_INVALID_ARGUMENT, "%s has ONNX's type %d, and not %d", parameter->name,
                  given, type->onnx);
  }
  if (rank > KF_MAX_RANK) {
    return refuse(node, ORT_INVALID_ARGUMENT, "%s has %zu dimensions; the limit is %d",
                  parameter->name, rank, KF_MAX_RANK);
  }
  tensor->ndim = (int32_t)rank;
  tensor->dtype = type->dlpack;
  if (parameter->role == KF_SCALAR_INPUT && elements(tensor) != 1) {
    return refuse(node, ORT_INVALID_ARGUMENT, "%s must be a single value, but has %" PRId64,
                  parameter->name, elements(tensor));
  }
  if (tensor->dtype.code == KF_DL_BLOCK) KFO_TRY(as_blocks(node, parameter->name, tensor));
  return api->GetTensorMutableData((OrtValue*)value, &tensor->data);
}

static OrtStatus* copy(const Node* node, void* to, const void* from, size_t bytes, int device,
                       void* stream) {
  if (to == from || !bytes) return NULL;
  if (node->spec->on_gpu) {
    const char* problem = node->spec->copy(to, from, bytes, device, stream);
    return problem ? refuse(node, ORT_FAIL, "%s", problem) : NULL;
  }
  memmove(to, from, bytes);
  return NULL;
}

// An inout moves to its output, where the kernel updates it: ONNX's inputs are constant.
static OrtStatus* make_output(const Node* node, OrtKernelContext* context, int index,
                              DLTensor* tensor, void* stream, int* device_id) {
  const OrtApi* api = node->api;
  const KfParameter* parameter = &node->spec->parameters[index];
  const void* before = tensor->data;
  OrtValue* value = NULL;
  KFO_TRY(api->KernelContext_GetOutput(context, parameter->output, tensor->shape, tensor->ndim,
                                       &value));
  if (!value) return refuse(node, ORT_INVALID_ARGUMENT, "%s has no output", parameter->name);
  KFO_TRY(api->GetTensorMutableData(value, &tensor->data));
  if (node->spec->on_gpu) {
    const OrtMemoryInfo* memory;
    KFO_TRY(api->GetTensorMemoryInfo(value, &memory));
    KFO_TRY(api->MemoryInfoGetId(memory, device_id));
  }
  if (parameter->role != KF_INOUT) return NULL;
  return copy(node, tensor->data, before, elements(tensor) * tensor->dtype.bits / 8, *device_id,
              stream);
}

static OrtStatus* status_of(const Node* node, int32_t code, const KfContext* call) {
  if (code == KF_OK) return NULL;
  const bool is_machine =
      code == KF_BAD_DEVICE || code == KF_OUT_OF_MEMORY || code == KF_DEVICE_ERROR;
  return refuse(node, is_machine ? ORT_FAIL : ORT_INVALID_ARGUMENT, "%s", call->error);
}

typedef struct {
  const KfOperator* spec;
  KfContext* call;
  void* const* packed;
  int32_t code;
} Attempt;

static void try_kernels(void* opaque, int threads) {
  Attempt* attempt = opaque;
  attempt->call->threads = threads;
  for (const int32_t* kernel = attempt->spec->kernels; *kernel >= 0; kernel++) {
    attempt->call->kernel = *kernel;
    attempt->code = attempt->spec->run(attempt->call, attempt->packed);
    if (attempt->code != KF_UNSUPPORTED && attempt->code != KF_BAD_DEVICE) break;
  }
}

OrtStatus* kfo_compute(void* opaque, OrtKernelContext* context) {
  Node* node = opaque;
  const KfOperator* spec = node->spec;
  Argument arguments[spec->count];
  void* packed[spec->count];
  for (int i = 0; i < spec->count; i++) {
    const KfParameter* parameter = &spec->parameters[i];
    DLTensor* tensor = &arguments[i].tensor;
    *tensor = (DLTensor){.shape = arguments[i].shape};
    bool is_absent = false;
    if (parameter->input >= 0) KFO_TRY(read_input(node, context, i, tensor, &is_absent));
    packed[i] = is_absent                            ? NULL
                : parameter->role == KF_ATTRIBUTE    ? &node->attributes[i]
                : parameter->role == KF_SCALAR_INPUT ? tensor->data
                                                     : tensor;
  }

  KfContext call = KF_CONTEXT_INIT;
  KFO_TRY(status_of(node, spec->infer(&call, packed), &call));
  if (spec->on_gpu) KFO_TRY(node->api->KernelContext_GetGPUComputeStream(context, &call.stream));
  int device_id = 0;
  for (int i = 0; i < spec->count; i++) {
    if (spec->parameters[i].output < 0 || !packed[i]) continue;
    KFO_TRY(make_output(node, context, i, &arguments[i].tensor, call.stream, &device_id));
  }
  for (int i = 0; i < spec->count; i++) {
    arguments[i].tensor.device = (DLDevice){spec->on_gpu ? kDLCUDA : kDLCPU, device_id};
  }

  Attempt attempt = {spec, &call, packed, KF_UNSUPPORTED};
  KFO_TRY(kfo_run_on_team(node->team, node->api, context, try_kernels, &attempt));
  return status_of(node, attempt.code, &call);
}
