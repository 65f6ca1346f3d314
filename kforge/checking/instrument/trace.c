#include "trace.h"

#include <stddef.h>

enum { kMostTables = 256, kMostComparisons = 4096, kSlots = 4 * kMostComparisons, kMostCases = 64 };

extern const char __ehdr_start __attribute__((visibility("hidden")));

static KfBlocks tables[kMostTables];
static uint64_t table_count;
static KfBlocks compiled;  // the linker joins the tables of all that clang instrumented

static KfComparison comparisons[kMostComparisons];
static uint64_t comparison_count;
static uint16_t slots[kSlots];  // an index into `comparisons`, plus one

void (*kftrace_on_step)(void);

uint64_t kftrace_offset(const void* address) { return (const char*)address - &__ehdr_start; }

void kftrace_add_blocks(const KfBlocks* blocks) {
  if (table_count < kMostTables) tables[table_count++] = *blocks;
}

static void record(uint64_t site, int64_t left, int64_t right) {
  uint64_t slot = site * 0x9E3779B97F4A7C15u >> 40;
  while (slots[slot %= kSlots] && comparisons[slots[slot] - 1].site != site) slot++;
  uint16_t number = slots[slot];
  if (!number) {
    // Atomic, as a kernel's own threads get here at once.
    const uint64_t index = __atomic_fetch_add(&comparison_count, 1, __ATOMIC_RELAXED);
    if (index >= kMostComparisons) return;
    comparisons[index] = (KfComparison){site, left, right, 0};
    slots[slot] = number = index + 1;
  }
  comparisons[number - 1].outcomes |= left < right ? 1 : left == right ? 2 : 4;
}

void kftrace_compare(const void* place, int64_t left, int64_t right) {
  if (kftrace_on_step) kftrace_on_step();
  record(kftrace_offset(place), left, right);
}

// ---- For the harness

KFTRACE_EXPORT void kftrace_begin(void) {
  __builtin_memset(slots, 0, sizeof slots);
  comparison_count = 0;
}

KFTRACE_EXPORT const KfComparison* kftrace_comparisons(uint64_t* count) {
  *count = comparison_count < kMostComparisons ? comparison_count : kMostComparisons;
  return comparisons;
}

KFTRACE_EXPORT const KfBlocks* kftrace_blocks(uint64_t index) {
  return index == 0 ? &compiled : index <= table_count ? &tables[index - 1] : NULL;
}

// ---- What -fsanitize-coverage calls

void __sanitizer_cov_bool_flag_init(const uint8_t* start, const uint8_t* end) {
  compiled.reached = start, compiled.count = end - start;
}

void __sanitizer_cov_pcs_init(const uintptr_t* start, const uintptr_t* end) {
  compiled.addresses = start;
}

#define TRACE(bytes, type)                                                \
  void __sanitizer_cov_trace_cmp##bytes(type left, type right) {          \
    kftrace_compare(__builtin_return_address(0), left, right);            \
  }                                                                       \
  void __sanitizer_cov_trace_const_cmp##bytes(type constant, type seen) { \
    kftrace_compare(__builtin_return_address(0), seen, constant);         \
  }
TRACE(1, int8_t)
TRACE(2, int16_t)
TRACE(4, int32_t)
TRACE(8, int64_t)

// `cases` holds their number, their width, and then their values.
void __sanitizer_cov_trace_switch(int64_t value, const uint64_t* cases) {
  const uint64_t site = kftrace_offset(__builtin_return_address(0));
  for (uint64_t i = 0; i < cases[0] && i < kMostCases; i++) {
    record(site | (i + 1) << 40, value, cases[2 + i]);
  }
}
