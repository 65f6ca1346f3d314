#include "regions.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "call.h"
#include "loans.h"
#include "races.h"
#include "stop.h"

namespace kfemu {
namespace {

// Unmapped addresses on each side of an allocation, so that an overrun cannot land in another.
constexpr uint64_t kAllocationGap = 64 << 20;
// As much as retarget/variables.py leaves around a variable.
constexpr uint64_t kVariableGap = 64 << 10;

// In a checked call, more is left unpoisoned: the call is sampled, and touches little of it.
constexpr uint64_t kLargestPoisoned = 256 << 20;

char* Reserve(uint64_t size) {
  void* mapped = mmap(nullptr, size + 2 * kAllocationGap, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return mapped == MAP_FAILED ? nullptr : static_cast<char*>(mapped) + kAllocationGap;
}

void Unreserve(uintptr_t begin, uint64_t size) {
  munmap(reinterpret_cast<void*>(begin - kAllocationGap), size + 2 * kAllocationGap);
}

uint64_t Distance(const Region& region, uintptr_t address) {
  if (address < region.begin) return region.begin - address;
  return address - region.begin < region.size ? 0 : address - region.begin - region.size + 1;
}

bool Reaches(const Region& region, uintptr_t address) {
  const bool has_gap = region.space != Space::kPinned && region.space != Space::kLocal;
  const uint64_t gap = region.allocated ? kAllocationGap : has_gap ? kVariableGap : 0;
  return Distance(region, address) <= gap;
}

}  // namespace

std::string Region::Describe() const {
  const std::string bytes = Format(" (%" PRIu64 " bytes)", size);
  switch (space) {
    case Space::kShared:
      return std::string("shared memory ") + name + bytes;
    case Space::kConstant:
      return std::string("constant ") + name + bytes;
    case Space::kGlobal:
    case Space::kExternal:
      return std::string("device variable ") + name + bytes;
    case Space::kLocal:
      return "local memory";
    default:
      if (use != Use::kOwn) return std::string("global memory `") + name + "`" + bytes;
      return std::string(freed ? "freed " : "") + "global memory from " + name + bytes;
  }
}

std::string Region::Locate(uintptr_t address) const {
  return Format("at byte %" PRIdPTR " of %s", intptr_t(address - begin), Describe().c_str());
}

Memory& Memory::Get() {
  // Never destroyed: destructors of the program's own globals may still free device memory.
  static Memory* memory = new Memory;
  return *memory;
}

Region& Memory::Add(const Region& region) { return regions_[region.begin] = region; }

uint64_t Memory::capacity() const {
  static const uint64_t bytes = uint64_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return bytes;
}

void* Memory::Allocate(uint64_t size, Space space, const char* call) {
  if (size > capacity() - used_) return nullptr;
  char* pointer = Reserve(size);
  if (!pointer) return nullptr;
  void* storage = pointer;
  if (space == Space::kDevice ? posix_memalign(&storage, 256, size)
                              : mprotect(pointer, size, PROT_READ | PROT_WRITE)) {
    Unreserve(reinterpret_cast<uintptr_t>(pointer), size);
    return nullptr;
  }
  if (size <= kLargestPoisoned || !InCall()) memset(storage, kPoison, size);
  used_ += size;
  Add({reinterpret_cast<uintptr_t>(pointer), size, space, call, static_cast<char*>(storage)})
      .allocated = true;
  return pointer;
}

void* Memory::Adopt(char* storage, uint64_t size, const char* name) {
  char* pointer = Reserve(size);
  if (!pointer) return nullptr;
  Region& region = Add({reinterpret_cast<uintptr_t>(pointer), size, Space::kDevice, name, storage});
  region.allocated = region.adopted = true;
  region.use = Use::kWritten;
  return pointer;
}

void Memory::Free(Region& region) {
  CancelLoans(region);
  delete std::exchange(region.shadow, nullptr);
  if (region.use != Use::kOwn) {
    // The caller's own tensors. It would run out of addresses if they stayed reserved.
    if (!region.adopted) free(region.storage), used_ -= region.size;
    Unreserve(region.begin, region.size);
    return Remove(region.begin);
  }
  if (region.space == Space::kDevice) {
    free(region.storage);
  } else {
    madvise(region.storage, region.size, MADV_DONTNEED);
    mprotect(region.storage, region.size, PROT_NONE);
  }
  region.freed = true;
  used_ -= region.size;

  // The addresses stay reserved for a while, so that a use after free is seen as one.
  uintptr_t& slot = freed_[free_count_++ % kRememberedFrees];
  if (slot) {
    Unreserve(slot, regions_[slot].size);
    Remove(slot);
  }
  slot = region.begin;
}

void Memory::FreeAll() {
  for (auto& [begin, region] : regions_) {
    if (region.allocated && !region.freed && region.use == Use::kOwn) Free(region);
  }
}

Region* Memory::Near(uintptr_t address) {
  Region* best = nullptr;
  auto consider = [&](Region& region) {
    if (Reaches(region, address) &&
        (!best || Distance(region, address) < Distance(*best, address))) {
      best = &region;
    }
  };
  auto after = regions_.upper_bound(address);
  if (after != regions_.begin()) consider(std::prev(after)->second);
  if (after != regions_.end()) consider(after->second);
  return best;
}

Region* Memory::AllocationAt(const void* pointer) {
  auto found = regions_.find(reinterpret_cast<uintptr_t>(pointer));
  const bool live = found != regions_.end() && found->second.allocated && !found->second.freed;
  return live ? &found->second : nullptr;
}

}  // namespace kfemu
