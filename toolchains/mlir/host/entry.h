// Included after cpu.h or cuda.h, before the entry points of a model's compiled functions.
#pragma once

#include <kforge/abi.h>

static inline bool kf_mlir_is(const DLTensor* tensor, int code, int bits) {
  return tensor->dtype.code == code && tensor->dtype.bits == bits;
}

static inline int32_t kf_mlir_fail(KfContext* context, int32_t status, const char* message) {
  __builtin_strncpy(context->error, message, sizeof context->error - 1);
  return status;
}

#ifdef KF_MLIR_CPU
static _Thread_local int kf_mlir_outer_threads;

static inline int64_t kf_mlir_threads(const KfContext* context) {
  return context->threads ? context->threads : omp_get_max_threads();
}
#endif

// Returns whether to run.
static inline bool kf_mlir_enter(KfContext* context, int64_t scratch_bytes) {
  context->scratch_needed = max(scratch_bytes, 0);
  if (context->flags & KF_DRY_RUN) return false;
  kf_mlir_begin(context->stream, context->scratch, context->scratch_bytes);
#ifdef KF_MLIR_CPU
  kf_mlir_outer_threads = omp_get_max_threads();
  omp_set_num_threads(kf_mlir_threads(context));
#endif
  return true;
}

static inline int32_t kf_mlir_leave(KfContext* context, const char* problem) {
#ifdef KF_MLIR_CPU
  omp_set_num_threads(kf_mlir_outer_threads);
#else
  if (kf_mlir_call.error) {
    return kf_mlir_fail(context, KF_DEVICE_ERROR, cudaGetErrorString(kf_mlir_call.error));
  }
#endif
  return problem ? kf_mlir_fail(context, KF_BAD_VALUE, problem) : KF_OK;
}
