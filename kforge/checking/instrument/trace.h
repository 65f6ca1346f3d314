// Records which blocks of instrumented code ran, and what they compared. kforge/checking/trace.py
// reads it, and mirrors these layouts.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KFTRACE_EXPORT __attribute__((visibility("protected")))

// A flag for each block, and either its address or the lines that it holds.
typedef struct {
  const uint8_t* reached;
  uint64_t count;
  const uintptr_t* addresses;  // clang's table: two words for each block
  const char* const* lines;    // each is "FILE:LINE\n" for every line
} KfBlocks;

typedef struct {
  uint64_t site;        // the same in every process
  int64_t left, right;  // the first time in this run
  uint64_t outcomes;    // bits for less, equal and greater
} KfComparison;

KFTRACE_EXPORT void kftrace_add_blocks(const KfBlocks* blocks);
KFTRACE_EXPORT void kftrace_compare(const void* place, int64_t left, int64_t right);

// Where an address of this library lies in its file.
KFTRACE_EXPORT uint64_t kftrace_offset(const void* address);

// Comparisons count as steps, so that a loop that touches no memory is bounded too.
extern __attribute__((visibility("hidden"))) void (*kftrace_on_step)(void);

#ifdef __cplusplus
}
#endif
