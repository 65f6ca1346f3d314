// What happens around a kernel in every call: scratch memory, threads, and the CUDA device.
// For generated code only. Every name has a prefix, as a kernel's params are macros.
#ifndef KFORGE_VARIANT_H_
#define KFORGE_VARIANT_H_

#include "kforge/call.h"

#ifdef KF_CUDA
#include "kforge/device.h"
#endif

#ifdef __cplusplus
#define KF_VARIANT extern "C" __attribute__((visibility("default"))) const KfVariant
#else
#define KF_VARIANT __attribute__((visibility("default"))) const KfVariant
#endif

// C has no standard name for the 16-bit and block types, so its authors may use one of their own.
#ifdef __cplusplus
#define KF_POINTER_TO(type) type*
#else
#define KF_POINTER_TO(type) void*
#endif

#define KF_ALIGNED(pointer, bytes) (kfi_mod((uintptr_t)(pointer), bytes) == 0)

// The kernel with its arguments unpacked; `offsets` says where each scratch buffer starts.
typedef void (*KfBody)(const KfCall*, char* kf_scratch, const uint64_t* kf_offsets);

static inline int32_t kf_stop(KfCall* kf_call, int32_t kf_status, const char* kf_problem) {
  kf_call->problem = kf_problem;
  return kf_status;
}

#ifdef KF_AROUND_BODY
// A dependency that defines this macro runs the body itself, and says what went wrong, if anything.
#ifdef __cplusplus
extern "C"
#endif
    const char* KF_AROUND_BODY(KfBody, const KfCall*, char*, const uint64_t*);
#else
#define KF_AROUND_BODY(body, call, scratch, offsets) (body(call, scratch, offsets), (const char*)0)
#endif

// Adds a buffer to the call's scratch memory, and returns its offset.
static inline uint64_t kf_reserve(uint64_t* kf_total, kfi_wide kf_bytes) {
  const uint64_t kf_offset = *kf_total + (0 - *kf_total) % KF_SCRATCH_ALIGNMENT;
  const uint64_t kf_too_much = (uint64_t)1 << 56;
  *kf_total = kf_offset + (kf_bytes < 0 || kf_bytes > kf_too_much ? kf_too_much : kf_bytes);
  return kf_offset;
}

// Records the scratch memory that the call needs. False if the caller asked for no more than that.
static inline bool kf_plan(KfCall* kf_call, uint64_t kf_scratch_bytes) {
  kf_call->context->scratch_needed = kf_scratch_bytes;
  return !(kf_call->context->flags & KF_DRY_RUN);
}

static inline bool kf_scratch_is_given(const KfContext* kf_context) {
  return kf_context->scratch_needed == 0 ||
         (kf_context->scratch && kf_context->scratch_bytes >= kf_context->scratch_needed &&
          KF_ALIGNED(kf_context->scratch, KF_SCRATCH_ALIGNMENT));
}

#ifdef KF_CUDA

static inline cudaStream_t kf_stream_of(const KfCall* kf_call) {
  return (cudaStream_t)kf_call->context->stream;
}

static inline int32_t kf_status_of(cudaError_t kf_error) {
  switch (kf_error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorNoDevice:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return KF_BAD_DEVICE;
    case cudaErrorMemoryAllocation:
      return KF_OUT_OF_MEMORY;
    default:
      return KF_DEVICE_ERROR;
  }
}

static inline cudaError_t kf_launch(KfCall* kf_call, KfBody kf_body, const uint64_t* kf_offsets,
                                    const char** kf_problem) {
  const KfContext* kf_context = kf_call->context;
  cudaStream_t kf_stream = kf_stream_of(kf_call);
  void* kf_own = NULL;
  if (!kf_scratch_is_given(kf_context)) {
    const cudaError_t kf_error =
        kf_allocate(&kf_own, kf_context->scratch_needed, kf_call->device_id, kf_stream);
    if (kf_error != cudaSuccess) return kf_error;
  }
  char* kf_scratch = (char*)(kf_own ? kf_own : kf_context->scratch);
  *kf_problem = KF_AROUND_BODY(kf_body, kf_call, kf_scratch, kf_offsets);
  const cudaError_t kf_launched = cudaGetLastError();
  const cudaError_t kf_freed = kf_own ? cudaFreeAsync(kf_own, kf_stream) : cudaSuccess;
  return kf_launched != cudaSuccess ? kf_launched : kf_freed;
}

static inline int32_t kf_execute(KfCall* kf_call, KfBody kf_body, const uint64_t* kf_offsets) {
  bool kf_entered;
  const char* kf_problem = NULL;
  cudaError_t kf_error = kf_enter_device(kf_call->device_id, &kf_entered);
  if (kf_error == cudaSuccess) kf_error = kf_launch(kf_call, kf_body, kf_offsets, &kf_problem);
  if (kf_error != cudaSuccess) (void)cudaGetLastError();  // or the next call would be blamed for it
  if (kf_entered) kf_leave_device();
  if (kf_error == cudaSuccess)
    return kf_problem ? kf_stop(kf_call, KF_BAD_VALUE, kf_problem) : KF_OK;
  return kf_stop(kf_call, kf_status_of(kf_error), cudaGetErrorString(kf_error));
}

#else

// Weak, so that a kernel without OpenMP does not load its runtime.
static int kf_get_team(void) __attribute__((weakref("omp_get_max_threads")));
static void kf_set_team(int) __attribute__((weakref("omp_set_num_threads")));

static inline int32_t kf_execute(KfCall* kf_call, KfBody kf_body, const uint64_t* kf_offsets) {
  const KfContext* kf_context = kf_call->context;
  const bool kf_is_given = kf_scratch_is_given(kf_context);
  char* kf_lent = kf_is_given ? NULL : kf_call->kf_lender->kf_borrow(kf_context->scratch_needed);
  char* kf_scratch = kf_is_given ? (char*)kf_context->scratch : kf_lent;
  void* kf_own = NULL;
  if (!kf_is_given && !kf_lent) {
    kf_own = __builtin_malloc(kf_context->scratch_needed + KF_SCRATCH_ALIGNMENT);
    if (!kf_own) return kf_stop(kf_call, KF_OUT_OF_MEMORY, "no memory for its scratch buffers");
    kf_scratch = (char*)kf_own + (-(uintptr_t)kf_own & (KF_SCRATCH_ALIGNMENT - 1));
  }
  const int kf_team = kf_context->threads > 0 && kf_get_team && kf_set_team ? kf_get_team() : 0;
  const bool kf_resize = kf_team != 0 && kf_team != kf_context->threads;
  if (kf_resize) kf_set_team(kf_context->threads);
  const char* kf_problem = KF_AROUND_BODY(kf_body, kf_call, kf_scratch, kf_offsets);
  if (kf_resize) kf_set_team(kf_team);
  if (kf_lent) kf_call->kf_lender->kf_give_back();
  if (kf_own) __builtin_free(kf_own);
  return kf_problem ? kf_stop(kf_call, KF_BAD_VALUE, kf_problem) : KF_OK;
}

#endif  // KF_CUDA
#endif  // KFORGE_VARIANT_H_
