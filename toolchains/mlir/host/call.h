// What the host code of an MLIR kernel needs during one call: a stream, and memory for
// `memref.alloc`. cpu.h or cuda.h includes it, once for each sealed object.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KF_MLIR_ALIGNMENT 256

// For the sizes in generated code.
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
static inline int64_t kf_mlir_div(int64_t a, int64_t b) {
  return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}
static inline int64_t kf_mlir_mod(int64_t a, int64_t b) { return a - kf_mlir_div(a, b) * b; }

static _Thread_local struct {
  void* stream;
  char* scratch;
  size_t scratch_bytes, used;
  int error;        // the first failure of a CUDA call
  int32_t failure;  // the number of the kernel's own check that failed, or 0
  int32_t* cell;    // where a GPU leaves that number
  bool launched;    // since `cell` was last read
} kf_mlir_call;

// Makes the call that is running on this thread fail. The kernel's glue defines it.
void kfi_fail(const char* problem);

static void* kf_mlir_allocate(size_t bytes);
static void kf_mlir_release(void* memory);

// `scratch` may be NULL. It serves allocations that are freed in reverse order, as .tl's are.
static inline void kf_mlir_begin(void* stream, void* scratch, size_t scratch_bytes) {
  kf_mlir_call.stream = stream;
  kf_mlir_call.scratch = (char*)scratch;
  kf_mlir_call.scratch_bytes = scratch ? scratch_bytes : 0;
  kf_mlir_call.used = 0;
  kf_mlir_call.error = 0;
}

void* _mlir_memref_to_llvm_alloc(size_t bytes) {
  if (bytes >= kf_mlir_call.scratch_bytes - kf_mlir_call.used) {
    return kf_mlir_allocate(max(bytes, 1));
  }
  char* memory = kf_mlir_call.scratch + kf_mlir_call.used;
  size_t padded = (bytes / KF_MLIR_ALIGNMENT + 1) * KF_MLIR_ALIGNMENT;
  kf_mlir_call.used = min(kf_mlir_call.used + padded, kf_mlir_call.scratch_bytes);
  return memory;
}

void _mlir_memref_to_llvm_free(void* memory) {
  size_t offset = (uintptr_t)memory - (uintptr_t)kf_mlir_call.scratch;
  if (offset < kf_mlir_call.scratch_bytes) {
    kf_mlir_call.used = offset;
  } else if (memory) {
    kf_mlir_release(memory);
  }
}
