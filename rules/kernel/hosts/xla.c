// Handlers for XLA's foreign function interface, which kforge/runtime/jax_ops.py registers.
//
// The operands are the tensors that the call has. The results are the outputs, then the inouts,
// which share their operands' memory. One attribute, an array of 64-bit words, says the rest.
#include "hosts.h"

// The words. Each parameter has a scalar's bits, a tensor's DLDataType, or 0 for an absent tensor.
enum { OP_WORD, THREADS_WORD, PARAMETER_WORDS };

// ---- xla/ffi/api/c_api.h, up to version 0.3

enum { NEWEST_MINOR = 3, METADATA_EXTENSION = 1, INVALID_ARGUMENT = 3 };
enum { CREATE_ERROR = 0, GET_STREAM = 4, GET_DEVICE = 17 };

typedef struct {
  size_t size;
  struct Extension* extension;
} Head;

typedef struct {
  Head head;
  int major, minor;
} Version;

typedef struct {
  size_t size;
  Version version;
  uint32_t traits;
} Metadata;

typedef struct Extension {
  size_t size;
  int type;
  struct Extension* next;
  Metadata* metadata;
} Extension;

typedef struct {
  Head head;
  Version version;
  void* internal;
  void* (*functions[])(Head*);  // each gives an error, or NULL
} Api;

typedef struct {
  Head head;
  int dtype;
  void* data;
  int64_t rank;
  int64_t* shape;
} Buffer;

typedef struct {
  Head head;
  int64_t count;
  int* types;
  Buffer** buffers;
} Buffers;

typedef struct {
  int dtype;
  size_t count;
  const uint64_t* words;
} Array;

typedef struct {
  Head head;
  const Api* api;
  void* execution;
  int stage;
  Buffers operands, results;
  struct {
    Head head;
    int64_t count;
    void *types, *names;
    Array** values;
  } attributes;
} Frame;

static void* new_error(const Frame* frame, const char* message) {
  struct {
    Head head;
    const char* message;
    int code;
  } request = {{sizeof request, NULL}, message, INVALID_ARGUMENT};
  return frame->api->functions[CREATE_ERROR](&request.head);
}

static void* ask(const Frame* frame, int function, intptr_t* answer) {
  struct {
    Head head;
    void* execution;
    intptr_t answer;
  } request = {{sizeof request, NULL}, frame->execution, 0};
  void* error = frame->api->functions[function](&request.head);
  *answer = request.answer;
  return error;
}

// XLA asks for the handler's version before it calls it.
static bool answered_query(const Frame* frame) {
  const Extension* query = frame->head.extension;
  if (!query || query->type != METADATA_EXTENSION) return false;
  const int theirs = frame->api->version.minor;
  query->metadata->version =
      (Version){{sizeof(Version), NULL}, 0, theirs < NEWEST_MINOR ? theirs : NEWEST_MINOR};
  query->metadata->traits = 0;
  return true;
}

// ---- The call

static void* run(const Frame* frame, DLDevice device, void* stream) {
  const uint64_t* words = frame->attributes.values[0]->words;
  const KfOp* op = &kfi_ops[words[OP_WORD]];
  Buffer **operand = frame->operands.buffers, **output = frame->results.buffers;
  Buffer** inout = output + (op->count - op->arguments);
  KfArgument arguments[op->count];
  void* args[op->count];
  for (int i = 0; i < op->count; i++) {
    const KfParameter* parameter = &op->parameters[i];
    KfArgument* argument = &arguments[i];
    const uint64_t word = argument->scalar.bits = words[PARAMETER_WORDS + i];
    args[i] = parameter->is_tensor ? NULL : &argument->scalar;
    if (!parameter->is_tensor || !word) continue;

    const Buffer* buffer = parameter->role == KF_OUTPUT ? *output++ : *operand++;
    if (parameter->role == KF_INOUT) buffer = *inout++;
    argument->tensor = (DLTensor){.data = buffer->data, .device = device};
    __builtin_memcpy(&argument->tensor.dtype, &word, sizeof(DLDataType));
    if (!kfi_set_shape(argument, buffer->rank, buffer->shape)) {
      return new_error(frame, "a tensor has too many dimensions");
    }
    if (parameter->takes_bytes_as_blocks) kfi_read_as_blocks(&argument->tensor);
    args[i] = &argument->tensor;
  }
  KfContext context = KF_CONTEXT_INIT;
  context.threads = words[THREADS_WORD];
  context.stream = stream;
  return op->run(&context, args) == KF_OK ? NULL : new_error(frame, context.error);
}

KF_EXPORT void* kf_host1_xla_cpu(const Frame* frame) {
  return answered_query(frame) ? NULL : run(frame, (DLDevice){kDLCPU, 0}, NULL);
}

KF_EXPORT void* kf_host1_xla_cuda(const Frame* frame) {
  if (answered_query(frame)) return NULL;
  if (frame->api->head.size < sizeof(Api) + (GET_DEVICE + 1) * sizeof(void*)) {
    return new_error(frame, "this XLA cannot name a call's GPU; use a later JAX");
  }
  intptr_t stream, device;
  void* error = ask(frame, GET_STREAM, &stream);
  if (!error) error = ask(frame, GET_DEVICE, &device);
  return error ? error : run(frame, (DLDevice){kDLCUDA, (int32_t)device}, (void*)stream);
}
