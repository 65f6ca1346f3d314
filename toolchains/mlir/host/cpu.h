// Included before the C that calls an MLIR kernel on the CPU.
#pragma once

#include "call.h"

#define KF_MLIR_CPU

int omp_get_max_threads(void);
void omp_set_num_threads(int threads);
long write(int descriptor, const void* bytes, size_t count);

static void* kf_mlir_allocate(size_t bytes) {
  void* memory = __builtin_malloc(bytes);
  if (!memory) {
    // Lowered code cannot test for failure, and would write through the null pointer.
    static const char message[] = "kforge: no memory for a kernel's temporary tensor\n";
    write(2, message, sizeof message - 1);
    __builtin_abort();
  }
  return memory;
}

static void kf_mlir_release(void* memory) { __builtin_free(memory); }

// Temporaries beyond this limit come from the heap, and only if the call does get to them.
static inline int64_t kf_mlir_need(int64_t so_far, int64_t bytes) {
  return bytes > so_far && bytes <= (128 << 20) ? bytes : so_far;
}

// Around a kernel that has checks: where it leaves the number of one that fails, and that number.
static inline int32_t* kf_mlir_watch(bool in_parallel) {
  (void)in_parallel;
  kf_mlir_call.failure = 0;
  return &kf_mlir_call.failure;
}

static inline int32_t kf_mlir_watched(void) { return kf_mlir_call.failure; }
