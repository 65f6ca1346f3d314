// What the parts of a custom op library share, and its test's host too.
#ifndef KFORGE_ONNX_ORT_H_
#define KFORGE_ONNX_ORT_H_

#include <onnxruntime_c_api.h>
#include <stdio.h>

#include "rules/onnx/custom_op.h"

// Version 16 has errors as statuses, and 17 adds shape inference and the session's thread pool.
// Nothing newer is used.
enum { KF_OLDEST_API = 16, KF_SHAPES_API = 17, KF_THREADS_API = 17 };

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

// `shape` has room for KF_MAX_RANK.
static inline OrtStatus* kfo_read_shape(const OrtApi* api, const OrtValue* value, size_t* rank,
                                        int64_t* shape, ONNXTensorElementDataType* type) {
  OrtTensorTypeAndShapeInfo* info;
  KFO_TRY(api->GetTensorTypeAndShape(value, &info));
  OrtStatus* status = api->GetDimensionsCount(info, rank);
  if (!status) status = api->GetDimensions(info, shape, KF_MIN(*rank, KF_MAX_RANK));
  if (!status) status = api->GetTensorElementType(info, type);
  api->ReleaseTensorTypeAndShapeInfo(info);
  return status;
}

OrtStatus* kfo_create_node(const OrtCustomOp* op, const OrtApi* api, const OrtKernelInfo* info,
                           void** node);
void kfo_destroy_node(void* node);
OrtStatus* kfo_compute(void* node, OrtKernelContext* context);
OrtStatus* kfo_infer_shapes(const OrtCustomOp* op, OrtShapeInferContext* context);

// The threads of one session, shared by its nodes. A node that has no use for them gets NULL.
typedef struct KfTeam KfTeam;
OrtStatus* kfo_join_team(const KfCustomOp* op, const OrtKernelInfo* info, KfTeam** team);
void kfo_leave_team(KfTeam* team);

// Calls `work` on this thread, with the team's size, or 0 for no team.
typedef void (*KfWork)(void* argument, int threads);
OrtStatus* kfo_run_on_team(KfTeam* team, const OrtApi* api, OrtKernelContext* context, KfWork work,
                           void* argument);

#endif  // KFORGE_ONNX_ORT_H_
