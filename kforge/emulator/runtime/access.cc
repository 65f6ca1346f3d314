#include "access.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <vector>

#include "call.h"
#include "cluster.h"
#include "loans.h"
#include "races.h"
#include "regions.h"
#include "sampling.h"

// Dynamic shared memory, with room on both sides. Every `extern __shared__` array is this one.
asm(R"(
  .pushsection .bss
  .p2align 10
  .zero 65536
  .globl kfemu_dynamic_shared
  .hidden kfemu_dynamic_shared
kfemu_dynamic_shared:
  .zero 232448 + 65536
  .popsection
)");
extern "C" __attribute__((visibility("hidden"))) char kfemu_dynamic_shared[];

namespace kfemu {
namespace {

// The kilobyte of shared memory that a GPU keeps for cooperative groups of several warps.
alignas(1024) char reserved_shared[1024];

std::vector<Site*>& SitesWithRegions() {
  static auto* sites = new std::vector<Site*>;
  return *sites;
}

// The addresses of the running kernel's __grid_constant__ parameters.
std::vector<uintptr_t>& Parameters() {
  static auto* addresses = new std::vector<uintptr_t>;
  return *addresses;
}

Region& AddRegion(char* address, uint64_t size, Space space, const char* name) {
  return Memory::Get().Add({reinterpret_cast<uintptr_t>(address), size, space, name, address});
}

Region& AddFixedRegions() {
  AddRegion(reserved_shared, sizeof reserved_shared, Space::kLocal, "");
  return AddRegion(kfemu_dynamic_shared, 0, Space::kShared, "of dynamic size");
}

Region& DynamicShared() {
  static Region& dynamic = AddFixedRegions();
  return dynamic;
}

std::string Describe(const Site* site, uint64_t size) {
  const char* kind = site->flags & kAtomic ? "atomic" : site->flags & kWrite ? "write" : "read";
  return Format("%s of %" PRIu64 " byte%s", kind, size, size == 1 ? "" : "s");
}

bool IsWatched(const Region& region) {
  if (region.space == Space::kShared) return true;
  return InCall() && region.use != Use::kInput && region.space != Space::kLocal &&
         region.space != Space::kConstant;
}

inline void Watch(Shadow& shadow, uintptr_t address, uint64_t offset, uint64_t size,
                  const Site* site) {
  if (shadow.has_cells) races.Record(shadow, offset, size, site);
  if (shadow.region.use == Use::kWritten && site->flags & kWrite) {
    sampler.NoteWrite(address, size, site->flags & kAtomic);
  }
}

[[gnu::noinline]] void FindRegion(uintptr_t address, uint64_t size, Site* site) {
  const Region& region = CheckedRegion(address, size, site);
  // Each access to these is a loan or a visit.
  const bool remembered = !IsSharedWithHost(region) && region.rank < 0;
  if (remembered && !site->span) SitesWithRegions().push_back(site);
  site->begin = region.begin;
  site->span = remembered ? region.size - size + 1 : 0;
  site->to_storage = reinterpret_cast<uintptr_t>(region.storage) - region.begin;
  site->shadow = region.shadow;
}

[[gnu::noinline]] void* AccessWatched(uintptr_t address, const Site* site) {
  Watch(*site->shadow, address, address - site->begin, site->size, site);
  return reinterpret_cast<void*>(address + site->to_storage);
}

[[gnu::noinline]] void* AccessShadowed(uintptr_t address, const Site* site) {
  return races.RecordIfSettled(*site->shadow, address - site->begin, site->size, site)
             ? reinterpret_cast<void*>(address + site->to_storage)
             : AccessWatched(address, site);
}

inline void* Translate(uintptr_t address, const Site* site) {
  if (site->shadow) return AccessShadowed(address, site);
  return reinterpret_cast<void*>(address + site->to_storage);
}

// Apart from `kfemu_access`, whose common path then needs no stack frame.
[[gnu::noinline]] void* AccessNewRegion(uintptr_t address, Site* site) {
  FindRegion(address, site->size, site);
  return Translate(address, site);
}

inline bool Misses(uintptr_t address, const Site* site) {
  return address - site->begin >= site->span || address & site->alignment_mask;
}

}  // namespace

Region& CheckedRegion(uintptr_t address, uint64_t size, const Site* site) {
  Region* region = Memory::Get().Near(address);
  auto fault = [&](const char* kind, const std::string& detail) {
    Fault(site, Format("%s %s %s", kind, Describe(site, size).c_str(), detail.c_str()));
  };
  if (!region) {
    fault("out-of-bounds", address < 65536 ? "through a null pointer"
                                           : "outside device memory: a host pointer, or an "
                                             "index far out of range");
  }
  if (region->space == Space::kExternal) {
    Abandon(Outcome::kUnsupported,
            Format("separate compilation (%s is defined in another file)", region->name));
  }
  if (region->freed) fault("use after free:", region->Locate(address));
  if (!region->Holds(address, size)) fault("out-of-bounds", region->Locate(address));
  if (address & site->alignment_mask) {
    fault("misaligned", Format("%s: it needs a multiple of %d", region->Locate(address).c_str(),
                               site->alignment_mask + 1));
  }
  if (region->space == Space::kConstant && site->flags & kWrite) {
    fault("forbidden", region->Locate(address));
  }
  if (const char* objection = Objection(*region, site->flags & kWrite)) {
    Abandon(Outcome::kFault, InContext(Format("%s: a thread touches %s, but %s", Where(site),
                                              region->Describe().c_str(), objection)));
  }
  RequireCallerDone(*region, site);
  if (IsSharedWithHost(*region)) Borrow(*region, address, size, site->flags & kWrite, Where(site));
  if (region->rank >= 0) NoteVisit(region->rank, site);
  if (!region->shadow && IsWatched(*region)) region->shadow = new Shadow(*region);
  return *region;
}

void ForgetRegions() {
  for (Site* site : SitesWithRegions()) site->span = 0;
  SitesWithRegions().clear();
}

void ForgetParameters() {
  for (uintptr_t address : Parameters()) Memory::Get().Remove(address);
  Parameters().clear();
}

void AddVariable(const Variable& variable) {
  AddRegion(variable.address, variable.size, variable.space, variable.name);
}

void ShareWithHost(const Variable& variable, char* host) {
  memcpy(host, variable.address, variable.size);
  Memory::Get().Near(variable.address)->storage = host;
  AddRegion(host, variable.size, variable.space, variable.name);
}

void PrepareAccesses(const Launch& launch) {
  Region& dynamic = DynamicShared();
  ForgetRegions();
  if (dynamic.size == launch.dynamic_shared) return;
  dynamic.size = launch.dynamic_shared;
  if (dynamic.shadow) dynamic.shadow->Reset();
}

std::vector<Region*> SharedRegions(const Launch& launch) {
  std::vector<Region*> regions = {&DynamicShared(), Memory::Get().Near(reserved_shared)};
  for (uint64_t i = 0; i < launch.kernel->shared_count; ++i) {
    regions.push_back(Memory::Get().Near(launch.kernel->shared[i]->address));
  }
  return regions;
}

void* FinishWrite(uintptr_t address, Site* site) {
  if (Misses(address, site)) FindRegion(address, site->size, site);
  if (site->shadow) races.FinishWrite(*site->shadow, address - site->begin, site);
  return reinterpret_cast<void*>(address + site->to_storage);
}

void PoisonShared(const Launch& launch) {
  memset(kfemu_dynamic_shared, kPoison, launch.dynamic_shared);
  for (uint64_t i = 0; i < launch.kernel->shared_count; ++i) {
    memset(launch.kernel->shared[i]->address, kPoison, launch.kernel->shared[i]->size);
  }
}

const char* StorageOf(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const Region* region = Memory::Get().Near(address);
  return region && region->Holds(address, 1) ? region->StorageAt(address) : nullptr;
}

// Returns where the access that `site` describes must really be made.
KFEMU_EXPORT void* kfemu_access(uintptr_t address, Site* site) {
  block.last_site = site;
  if (--block.steps_left < 0) GiveUp();
  return Misses(address, site) ? AccessNewRegion(address, site) : Translate(address, site);
}

// The same for a volatile or atomic access, which may be waiting for another thread.
KFEMU_EXPORT void* kfemu_access_polling(uintptr_t address, Site* site) {
  if (Misses(address, site)) FindRegion(address, site->size, site);
  uint64_t value = 0;
  memcpy(&value, reinterpret_cast<void*>(address + site->to_storage),
         site->size < sizeof value ? site->size : sizeof value);
  const bool in_reserved = site->begin == reinterpret_cast<uintptr_t>(reserved_shared);
  Poll(address, value, site);
  if (site->flags & kAcquires || in_reserved) races.ForgetHistory();
  return kfemu_access(address, site);
}

KFEMU_EXPORT void* kfemu_access_range(uintptr_t address, uint64_t size, Site* site) {
  block.last_site = site;
  if (size == 0) return reserved_shared;
  const Region& region = CheckedRegion(address, size, site);
  if (region.shadow) Watch(*region.shadow, address, address - region.begin, size, site);
  return region.StorageAt(address);
}

KFEMU_EXPORT void kfemu_local_overrun(int64_t offset, uint64_t size, uint64_t extent,
                                      const Site* site) {
  Fault(site, Format("out-of-bounds %s at byte %" PRId64 " of a local array (%" PRIu64 " bytes)",
                     Describe(site, size).c_str(), offset, extent));
}

KFEMU_EXPORT void kfemu_fence(uint32_t flags) { races.Fence(flags); }

KFEMU_EXPORT void kfemu_fence_proxy(uint32_t flags) { races.FenceProxy(flags); }

// All threads share such a parameter, where they get copies of any other.
KFEMU_EXPORT void kfemu_grid_constant(char* address, uint64_t size) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  if (std::count(Parameters().begin(), Parameters().end(), begin)) return;
  Parameters().push_back(begin);
  AddRegion(address, size, Space::kConstant, "parameter");
}

KFEMU_EXPORT void kfemu_overflow(int32_t left, char operation, int32_t right, const Site* site) {
  Fault(site, Format("integer overflow: %d %c %d in 'int'", left, operation, right));
}

// One thread of each block speaks for all.
KFEMU_EXPORT void kfemu_compare(int64_t left, int64_t right, const Site* site) {
  if (!block.current->id) kftrace_compare(site, left, right);
}

// PTX keeps shared addresses in 32 bits. All shared memory is in this binary, within 2 GiB.
KFEMU_EXPORT uintptr_t kfemu_shared_address(uint32_t low) {
  const auto anchor = reinterpret_cast<uintptr_t>(kfemu_dynamic_shared);
  return anchor + int32_t(low - uint32_t(anchor));
}

KFEMU_EXPORT uint32_t kfemu_reserved_shared() {
  return uint32_t(reinterpret_cast<uintptr_t>(reserved_shared));
}

// The space of an address as PTX's isspacep sees it: global, constant, shared or local.
// Another block's shared memory is none of them.
KFEMU_EXPORT uint64_t kfemu_space_of(uintptr_t address) {
  const Region* region = Memory::Get().Near(address);
  const bool global = !region || region->space > Space::kLocal;
  if (!global && OwnerOf(*region) != block.rank) return static_cast<uint64_t>(Space::kExternal);
  return static_cast<uint64_t>(global ? Space::kGlobal : region->space);
}

KFEMU_EXPORT void* kfemu_malloc(uint64_t size, const Site*) {
  return Memory::Get().Allocate(size, Space::kDevice, "malloc in a kernel");
}

KFEMU_EXPORT void kfemu_free(void* pointer, const Site* site) {
  if (!pointer) return;
  Region* region = Memory::Get().AllocationAt(pointer);
  if (!region) Fault(site, "free of a pointer that is not allocated");
  Memory::Get().Free(*region);
  ForgetRegions();
}

}  // namespace kfemu
