// What the parts of a custom op library share, and its test's host too.
#ifndef KFORGE_ONNX_ORT_H_
#define KFORGE_ONNX_ORT_H_

#include <onnxruntime_c_api.h>
#include <stdio.h>

#include "rules/onnx/custom_op.h"

// Version 16 has errors as statuses, and 17 adds shape inference. Nothing newer is used.
enum { KF_OLDEST_API = 16, KF_SHAPES_API = 17 };

#define KFO_TRY(call)                  \
  do {                                 \
    OrtStatus* kfo_status = (call);    \
    if (kfo_status) return kfo_status; \
  } while (0)

// An operator as one runtime knows it.
typedef struct {
  OrtCustomOp callbacks;  // first, so that the runtime's pointer is ours too
  const OrtApi* api;
  const KfOperator* spec;
} KfCustomOp;

enum { KF_BLOCK_WEIGHTS = 32 };

// The API version to use with this runtime. GetApi would print a complaint for one that it lacks.
static inline int kfo_api_version(const OrtApiBase* base) {
  int major = 0, minor = 0;
  sscanf(base->GetVersionString(), "%d.%d", &major, &minor);
  return major > 1 || minor > KF_SHAPES_API ? KF_SHAPES_API : minor;
}

// For calls whose failure is only a "no".
static inline bool kfo_succeeds(const OrtApi* api, OrtStatus* status) {
  if (status) api->ReleaseStatus(status);
  return !status;
}

OrtStatus* kfo_create_node(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info,
                           void** node);
OrtStatus* kfo_compute(void* node, OrtKernelContext* context);
OrtStatus* kfo_infer_shapes(const OrtCustomOp* op, OrtShapeInferContext* context);

#endif  // KFORGE_ONNX_ORT_H_
