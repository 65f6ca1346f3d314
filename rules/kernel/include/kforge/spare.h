// The scratch memory that a library keeps for calls on the CPU that bring none. It serves one call
// at a time. For generated entry points only, which may be compiled as strict C.
#ifndef KFORGE_SPARE_H_
#define KFORGE_SPARE_H_

#include "kforge/call.h"

#define KF_MOST_SPARE ((uint64_t)256 << 20)
#define KF_HUGE_PAGE ((uint64_t)2 << 20)

// Under names of their own, as <sys/mman.h> would take words that an op may use.
void* kfi_map(void*, size_t, int, int, int, long) __asm__("mmap");
int kfi_unmap(void*, size_t) __asm__("munmap");
int kfi_advise(void*, size_t, int) __asm__("madvise");
enum { KFI_READ_WRITE = 3, KFI_PRIVATE_ANONYMOUS = 0x22, KFI_HUGE_PAGES = 14 };

static struct {
  bool lent;
  char *mapping, *start;
  uint64_t bytes;  // from `start`; the mapping has a huge page more
} kfi_spare;

static void kfi_drop_spare(void) {
  if (kfi_spare.bytes) kfi_unmap(kfi_spare.mapping, kfi_spare.bytes + KF_HUGE_PAGE);
  kfi_spare.bytes = 0;
}

static void kfi_grow_spare(uint64_t bytes) {
  kfi_drop_spare();
  // On small pages, which lines of a large buffer compete for a set of the cache is down to luck.
  const bool is_large = bytes >= KF_HUGE_PAGE / 8;
  const uint64_t unit = is_large ? KF_HUGE_PAGE : KF_HUGE_PAGE / 32;
  bytes += -bytes % unit;
  char* mapping = kfi_map(NULL, bytes + KF_HUGE_PAGE, KFI_READ_WRITE, KFI_PRIVATE_ANONYMOUS, -1, 0);
  if (mapping == (char*)-1) return;
  kfi_spare.mapping = mapping;
  kfi_spare.start = mapping + -(uintptr_t)mapping % KF_HUGE_PAGE;
  kfi_spare.bytes = bytes;
  if (is_large) kfi_advise(kfi_spare.start, bytes, KFI_HUGE_PAGES);
}

static void kfi_give_back(void) { __atomic_clear(&kfi_spare.lent, __ATOMIC_RELEASE); }

static char* kfi_borrow(uint64_t bytes) {
  if (bytes > KF_MOST_SPARE || __atomic_test_and_set(&kfi_spare.lent, __ATOMIC_ACQUIRE))
    return NULL;
  if (bytes > kfi_spare.bytes) kfi_grow_spare(bytes);
  if (bytes <= kfi_spare.bytes) return kfi_spare.start;
  kfi_give_back();
  return NULL;
}

__attribute__((destructor)) static void kfi_unload_spare(void) {
  if (!__atomic_test_and_set(&kfi_spare.lent, __ATOMIC_ACQUIRE)) kfi_drop_spare();
}

static const KfLender kfi_lender = {kfi_borrow, kfi_give_back};

#endif  // KFORGE_SPARE_H_
