// Loads any ONNX Runtime and runs models in it, for kforge/hosts/onnx/host.py. A function that can
// fail returns NULL or a message, which lasts until the next call. One thread uses it.
#include <dlfcn.h>
#include <string.h>

#include "rules/onnx/ort.h"

#define EXPORT __attribute__((visibility("default")))

static const OrtApiBase* base;
static const OrtApi* api;
static OrtEnv* env;
static OrtMemoryInfo* memory;

static const char* message(OrtStatus* status) {
  static char text[4096];
  if (!status) return NULL;
  snprintf(text, sizeof text, "%s", api->GetErrorMessage(status));
  api->ReleaseStatus(status);
  return text;
}

// ---- A stand-in for the CUDA provider, which the runtime's CPU build lacks
//
// A library is handed this API in place of the real one. Its CUDA ops then land in the CPU
// provider, which passes their tensors on without touching them.

static OrtApi stand_in;
static void* stream;

static const char* cpu_provider(const OrtCustomOp* op) { return "CPUExecutionProvider"; }

static OrtStatus* add_if_cuda(OrtCustomOpDomain* domain, const OrtCustomOp* op) {
  if (strcmp(op->GetExecutionProviderType(op), "CUDAExecutionProvider")) return NULL;
  ((OrtCustomOp*)op)->GetExecutionProviderType = cpu_provider;
  return api->CustomOpDomain_Add(domain, op);
}

static OrtStatus* get_stream(const OrtKernelContext* context, void** result) {
  *result = stream;
  return NULL;
}

static const OrtApi* get_stand_in(uint32_t version) {
  const size_t size = version < KF_SHAPES_API ? offsetof(OrtApi, SetUserLoggingFunction)
                                              : offsetof(OrtApi, SetDeterministicCompute);
  memcpy(&stand_in, api, size);
  stand_in.CustomOpDomain_Add = add_if_cuda;
  stand_in.KernelContext_GetGPUComputeStream = get_stream;
  return &stand_in;
}

static OrtStatus* register_for_cuda(OrtSessionOptions* options, const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  RegisterCustomOpsFn add = library ? dlsym(library, "RegisterCustomOps") : NULL;
  if (!add) return api->CreateStatus(ORT_FAIL, dlerror());
  return add(options, &(OrtApiBase){get_stand_in, base->GetVersionString});
}

// ---- Sessions

EXPORT const char* kfh_start(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  const OrtApiBase* (*get_base)(void) = library ? dlsym(library, "OrtGetApiBase") : NULL;
  if (!get_base) return dlerror();
  base = get_base();
  if (kfo_api_version(base) < KF_OLDEST_API) return "it is older than 1.16";
  api = base->GetApi(kfo_api_version(base));
  OrtStatus* status = api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "kforge", &env);
  if (!status) status = api->DisableTelemetryEvents(env);
  if (!status) status = api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory);
  return message(status);
}

static OrtStatus* configure(OrtSessionOptions* options, const char* const* libraries, bool cuda,
                            bool strict) {
  KFO_TRY(api->SetIntraOpNumThreads(options, 1));
  KFO_TRY(api->SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
  KFO_TRY(api->AddSessionConfigEntry(options, "session.strict_shape_type_inference",
                                     strict ? "1" : "0"));
  for (; *libraries; libraries++) {
    KFO_TRY(cuda ? register_for_cuda(options, *libraries)
                 : api->RegisterCustomOpsLibrary_V2(options, *libraries));
  }
  return NULL;
}

// `libraries` ends with NULL.
EXPORT const char* kfh_open(const void* model, size_t size, const char* const* libraries, bool cuda,
                            bool strict, OrtSession** session) {
  OrtSessionOptions* options;
  OrtStatus* status = api->CreateSessionOptions(&options);
  if (status) return message(status);
  status = configure(options, libraries, cuda, strict);
  if (!status) status = api->CreateSessionFromArray(env, model, size, options, session);
  api->ReleaseSessionOptions(options);
  return message(status);
}

EXPORT void kfh_close(OrtSession* session) { api->ReleaseSession(session); }

// A tensor in the caller's memory.
EXPORT const char* kfh_wrap(void* data, size_t bytes, const int64_t* shape, size_t rank, int type,
                            OrtValue** value) {
  return message(
      api->CreateTensorWithDataAsOrtValue(memory, data, bytes, shape, rank, type, value));
}

static OrtStatus* view(OrtValue* value, void** data, int64_t* shape, size_t* rank,
                       ONNXTensorElementDataType* type) {
  int is_tensor;
  KFO_TRY(api->IsTensor(value, &is_tensor));
  if (!is_tensor) return NULL;
  KFO_TRY(kfo_read_shape(api, value, rank, shape, type));
  return api->GetTensorMutableData(value, data);
}

// Describes a result. `shape` has room for KF_MAX_RANK. For a sequence or a map it sets nothing.
EXPORT const char* kfh_view(OrtValue* value, void** data, int64_t* shape, size_t* rank,
                            ONNXTensorElementDataType* type) {
  return message(view(value, data, shape, rank, type));
}

EXPORT void kfh_release(OrtValue* value) { api->ReleaseValue(value); }

// `names` and `values` hold the inputs, then the outputs. The runtime makes those that are NULL.
EXPORT const char* kfh_run(OrtSession* session, void* on, const char* const* names,
                           OrtValue** values, size_t inputs, size_t outputs) {
  stream = on;
  return message(api->Run(session, NULL, names, (const OrtValue* const*)values, inputs,
                          names + inputs, outputs, values + inputs));
}
