// RegisterCustomOps: tells ONNX Runtime about the generated table of operators.
#include <pthread.h>
#include <stdlib.h>

#include "rules/onnx/ort.h"

static const KfOperator* spec_of(const OrtCustomOp* op) { return ((const KfCustomOp*)op)->spec; }

// The parameter that is the node's input or output `index`, or -1.
static int find(const OrtCustomOp* op, bool output, size_t index) {
  const KfOperator* spec = spec_of(op);
  for (int i = 0; i < spec->count; i++) {
    const KfParameter* parameter = &spec->parameters[i];
    if ((output ? parameter->output : parameter->input) == (int)index) return i;
  }
  return -1;
}

static size_t count(const OrtCustomOp* op, bool output) {
  size_t found = 0;
  while (find(op, output, found) >= 0) found++;
  return found;
}

static const char* name(const OrtCustomOp* op) { return spec_of(op)->name; }

static const char* provider(const OrtCustomOp* op) {
  return spec_of(op)->on_gpu ? "CUDAExecutionProvider" : "CPUExecutionProvider";
}

static size_t input_count(const OrtCustomOp* op) { return count(op, false); }

static size_t output_count(const OrtCustomOp* op) { return count(op, true); }

static ONNXTensorElementDataType input_type(const OrtCustomOp* op, size_t index) {
  return kfo_types[spec_of(op)->types[find(op, false, index)]].onnx;
}

static ONNXTensorElementDataType output_type(const OrtCustomOp* op, size_t index) {
  return kfo_types[spec_of(op)->types[find(op, true, index)]].onnx;
}

// Entry points take scalars by value, so a GPU's provider must leave them on the host.
static OrtMemType input_memory(const OrtCustomOp* op, size_t index) {
  const KfOperator* spec = spec_of(op);
  const bool is_scalar = spec->parameters[find(op, false, index)].role == KF_SCALAR_INPUT;
  return is_scalar && spec->on_gpu ? OrtMemTypeCPUInput : OrtMemTypeDefault;
}

static OrtCustomOpInputOutputCharacteristic need(const OrtCustomOp* op, bool output, size_t index) {
  const bool optional = spec_of(op)->parameters[find(op, output, index)].optional;
  return optional ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
}

static OrtCustomOpInputOutputCharacteristic input_need(const OrtCustomOp* op, size_t index) {
  return need(op, false, index);
}

static OrtCustomOpInputOutputCharacteristic output_need(const OrtCustomOp* op, size_t index) {
  return need(op, true, index);
}

static int one(const OrtCustomOp* op) { return 1; }

static const OrtCustomOp callbacks = {
    .GetName = name,
    .GetExecutionProviderType = provider,
    .GetInputTypeCount = input_count,
    .GetInputType = input_type,
    .GetInputMemoryType = input_memory,
    .GetInputCharacteristic = input_need,
    .GetOutputTypeCount = output_count,
    .GetOutputType = output_type,
    .GetOutputCharacteristic = output_need,
    .GetVariadicInputMinArity = one,
    .GetVariadicInputHomogeneity = one,
    .GetVariadicOutputMinArity = one,
    .GetVariadicOutputHomogeneity = one,
    .CreateKernelV2 = kfo_create_node,
    .KernelComputeV2 = kfo_compute,
    .KernelDestroy = kfo_destroy_node,
    .InferOutputShapeFn = kfo_infer_shapes,
};

// A domain must outlive its sessions, so each runtime in the process keeps one until unloading.
typedef struct Registration {
  struct Registration* next;
  const OrtApi* api;
  OrtCustomOpDomain* domain;
  KfCustomOp ops[];
} Registration;

static Registration* registrations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void release(Registration* registration) {
  if (registration->domain) registration->api->ReleaseCustomOpDomain(registration->domain);
  free(registration);
}

__attribute__((destructor)) static void release_all(void) {
  while (registrations) {
    Registration* first = registrations;
    registrations = first->next;
    release(first);
  }
}

static OrtStatus* fill(Registration* registration, int version) {
  const OrtApi* api = registration->api;
  KFO_TRY(api->CreateCustomOpDomain(kfo_domain, &registration->domain));
  for (int i = 0; i < kfo_operator_count; i++) {
    KfCustomOp* op = &registration->ops[i];
    *op = (KfCustomOp){callbacks, api, &kfo_operators[i]};
    op->callbacks.version = version;
    for (int p = 0; p < op->spec->count; p++) {
      // The runtime's calls for shape inference do not provide for absent inputs and outputs.
      if (op->spec->parameters[p].optional) op->callbacks.InferOutputShapeFn = NULL;
    }
    KFO_TRY(api->CustomOpDomain_Add(registration->domain, &op->callbacks));
  }
  return NULL;
}

static OrtStatus* add_domain(OrtSessionOptions* options, const OrtApi* api, int version) {
  Registration* registration = registrations;
  while (registration && registration->api != api) registration = registration->next;
  if (!registration) {
    registration = calloc(1, sizeof(Registration) + kfo_operator_count * sizeof(KfCustomOp));
    if (!registration) return api->CreateStatus(ORT_FAIL, "out of memory");
    *registration = (Registration){registrations, api};
    OrtStatus* status = fill(registration, version);
    if (status) {
      release(registration);
      return status;
    }
    registrations = registration;
  }
  return api->AddCustomOpDomain(options, registration->domain);
}

__attribute__((visibility("default"))) OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                    const OrtApiBase* base) {
  const int version = kfo_api_version(base);
  const OrtApi* api = version >= KF_OLDEST_API ? base->GetApi(version) : NULL;
  if (!api) {
    char text[128];
    snprintf(text, sizeof text, "these custom ops need ONNX Runtime 1.%d or newer, not %s",
             KF_OLDEST_API, base->GetVersionString());
    return base->GetApi(1)->CreateStatus(ORT_FAIL, text);
  }
  pthread_mutex_lock(&lock);
  OrtStatus* status = add_domain(options, api, version);
  pthread_mutex_unlock(&lock);
  return status;
}
