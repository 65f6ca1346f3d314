// The kernel's allocations, each with a red zone after it. The linker sends the calls here.
#include <malloc.h>
#include <stdlib.h>

#include "probe.h"

enum { kHeapMargin = 64 };

void* __real_realloc(void* memory, size_t size);
int __real_posix_memalign(void** memory, size_t alignment, size_t size);

// Whether a machine has gigabytes to spare says nothing about the kernel.
static size_t padded(size_t size) {
  if (size >> 30 && is_watched()) stop(kOutOfSteps, "it takes more memory than it was given");
  return size + kHeapMargin > size ? size + kHeapMargin : size;
}

static void* guard(void* memory, size_t size) {
  if (!memory || !is_watched()) return memory;
  const uintptr_t begin = (uintptr_t)memory;
  forget(begin, malloc_usable_size(memory));
  forbid(begin - kGranule, begin, kHeapZone);  // the allocator's own word
  forbid(begin + size, (begin + size + kHeapMargin) / kGranule * kGranule, kHeapZone);
  return memory;
}

static void* unguard(void* memory) {
  if (!memory || has_own_threads) return memory;
  settle_doubt();
  forget((uintptr_t)memory - kGranule, kGranule + malloc_usable_size(memory));
  return memory;
}

void* __wrap_malloc(size_t size) { return guard(__real_malloc(padded(size)), size); }
void __wrap_free(void* memory) { __real_free(unguard(memory)); }

void* __wrap_calloc(size_t count, size_t size) {
  if (__builtin_mul_overflow(count, size, &size)) return NULL;
  return guard(__real_calloc(1, padded(size)), size);
}

void* __wrap_realloc(void* memory, size_t size) {
  return guard(__real_realloc(unguard(memory), padded(size)), size);
}

int __wrap_posix_memalign(void** memory, size_t alignment, size_t size) {
  const int error = __real_posix_memalign(memory, alignment, padded(size));
  if (!error) guard(*memory, size);
  return error;
}

void* __wrap_aligned_alloc(size_t alignment, size_t size) {
  void* memory;
  return __wrap_posix_memalign(&memory, alignment < 16 ? 16 : alignment, size) ? NULL : memory;
}

// C++'s new and delete, since a shared libstdc++ would call malloc out of the linker's reach.
static void* new_aligned(size_t size, size_t alignment) {
  void* memory = __wrap_aligned_alloc(alignment, size);
  if (!memory) stop(kOutOfSteps, "there is no memory for it");
  return memory;
}

static void* new_plain(size_t size) { return new_aligned(size, 16); }

#define OPERATORS(new, delete)                                                             \
  void* new##m(size_t) __attribute__((weak, alias("new_plain")));                          \
  void* new##mSt11align_val_t(size_t, size_t) __attribute__((weak, alias("new_aligned"))); \
  void delete##Pv(void*) __attribute__((weak, alias("__wrap_free")));                      \
  void delete##Pvm(void*) __attribute__((weak, alias("__wrap_free")));                     \
  void delete##PvSt11align_val_t(void*) __attribute__((weak, alias("__wrap_free")));       \
  void delete##PvmSt11align_val_t(void*) __attribute__((weak, alias("__wrap_free")));
OPERATORS(_Znw, _Zdl)
OPERATORS(_Zna, _Zda)
