// Bulk and tensor copies. Each is made at once, but in the name of an agent: until a thread has
// waited for it, any use of its bytes is a race.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <type_traits>
#include <vector>

#include "access.h"
#include "cluster.h"
#include "mbarrier.h"
#include "races.h"
#include "tensor_map.h"

namespace kfemu {
namespace {

constexpr uint32_t kBulkUnit = 16;
constexpr uint32_t kNoMulticast = ~0u;

// In the order of _UPDATES in retarget/ptx/copies.py.
enum class Update : uint32_t { kReplace, kAdd, kMin, kMax, kInc, kDec, kAnd, kOr, kXor };

template <class T>
T Updated(Update update, T old, T value) {
  if constexpr (std::is_integral_v<T>) {
    using Bits = std::make_unsigned_t<T>;
    if (update == Update::kAdd) return Bits(old) + Bits(value);
    if (update == Update::kInc) return old >= value ? 0 : old + 1;
    if (update == Update::kDec) return old == 0 || old > value ? value : old - 1;
    if (update == Update::kAnd) return old & value;
    if (update == Update::kOr) return old | value;
    if (update == Update::kXor) return old ^ value;
  }
  if (update == Update::kAdd) return old + value;
  return old != old || (update == Update::kMin ? value < old : value > old) ? value : old;
}

template <class Stored, class Computed = Stored>
void UpdateAll(Update update, void* target, const void* source, uint64_t bytes) {
  for (uint64_t n = 0; n < bytes / sizeof(Stored); ++n) {
    Stored& old = static_cast<Stored*>(target)[n];
    old = Stored(Updated<Computed>(update, old, static_cast<const Stored*>(source)[n]));
  }
}

// What a copy does to its target.
struct Effect {
  Update update;
  int type;  // as a tensor map numbers it

  void Apply(uintptr_t to, const void* source, uint64_t bytes, Site* site) const {
    void* target = kfemu_access_range(to, bytes, site);
    if (update == Update::kReplace) return void(memmove(target, source, bytes));
    const bool on_floats = type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    if (type < CU_TENSOR_MAP_DATA_TYPE_UINT32 || (on_floats && update > Update::kMax)) {
      Fault(site, "this reduction does not exist for the tensor's type");
    }
    switch (type) {
      case CU_TENSOR_MAP_DATA_TYPE_UINT32:
        return UpdateAll<uint32_t>(update, target, source, bytes);
      case CU_TENSOR_MAP_DATA_TYPE_INT32:
        return UpdateAll<int32_t>(update, target, source, bytes);
      case CU_TENSOR_MAP_DATA_TYPE_UINT64:
        return UpdateAll<uint64_t>(update, target, source, bytes);
      case CU_TENSOR_MAP_DATA_TYPE_INT64:
        return UpdateAll<int64_t>(update, target, source, bytes);
      case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
        return UpdateAll<__half, float>(update, target, source, bytes);
      case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
        return UpdateAll<__nv_bfloat16, float>(update, target, source, bytes);
      case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
        return UpdateAll<double>(update, target, source, bytes);
      default:
        return UpdateAll<float>(update, target, source, bytes);
    }
  }
};

// One thread's copies to global memory. It may wait for their reads alone, so those have an agent
// of their own.
struct BulkGroups {
  Actor reader, writer;
  std::vector<uint64_t> commit_times;

  void Clear() { reader = writer = 0, commit_times.clear(); }
};

BulkGroups& OwnGroups() {
  static auto* groups = new PerThread<BulkGroups>;
  return groups->Own();
}

// Checks one end of a copy for its alignment and space, and notes a use of shared memory.
const Region& CheckEnd(uintptr_t address, uint64_t bytes, int alignment, bool shared, Site* site) {
  block.last_site = site;
  if ((block.steps_left -= bytes / kBulkUnit) < 0) GiveUp();
  if (bytes % kBulkUnit) {
    Fault(site,
          Format("misaligned bulk copy of %" PRIu64 " bytes: it needs a multiple of 16", bytes));
  }
  site->alignment_mask = alignment - 1;
  const Region& region = CheckedRegion(address, bytes, site);
  site->alignment_mask = 0;
  if (shared != (region.space == Space::kShared) || region.space == Space::kLocal) {
    Fault(site, Format("a bulk copy needs %s memory, but its address is %s",
                       shared ? "shared" : "global", region.Locate(address).c_str()));
  }
  if (shared) NoteVisit(OwnerOf(region), site);
  return region;
}

// A target in shared memory, and the barrier that counts what comes to it.
struct Delivery {
  uintptr_t to, barrier;
  uint32_t ranks;
  Site *write, *signal;

  // `source` is called in the name of each barrier's agent.
  template <class Source>
  void Make(uint64_t bytes, int alignment, Effect effect, Source source) const {
    auto deliver = [&](uintptr_t target, uintptr_t barrier_address) {
      Mbarrier& counter = Mbarrier::AtRelaxed(barrier_address, signal);
      const ActingFor copier(counter.agent());
      if (OwnerOf(CheckEnd(target, bytes, alignment, true, write)) != counter.rank()) {
        Fault(write, "a copy's mbarrier is in another block than its target");
      }
      effect.Apply(target, source(), bytes, write);
      counter.Deliver(bytes, false);
    };
    if (ranks == kNoMulticast) return deliver(to, barrier);
    for (uint32_t left = ranks; left; left &= left - 1) {
      const int rank = __builtin_ctz(left);
      deliver(AddressIn(rank, to, write), AddressIn(rank, barrier, signal));
    }
  }
};

BulkGroups& StartStore() {
  BulkGroups& groups = OwnGroups();
  if (!groups.reader) groups.reader = races.NewAgent(), groups.writer = races.NewAgent();
  return groups;
}

// The part of a tensor that one instruction copies. Its rows lie back to back in shared memory.
class Box {
 public:
  Box(uintptr_t map_address, uint32_t rank, const int32_t* corner, Site* site)
      : map(TensorMap::At(map_address, site)), element_(SizeOfElement(map.type)), corner_(corner) {
    if (rank != map.rank) {
      Fault(site, Format("a copy in %u dimensions uses a tensor map of %d", rank, map.rank));
    }
    if (int64_t{corner[0]} * element_ % kBulkUnit) {
      Fault(site, Format("misaligned tensor copy: its first coordinate, %d, is not at a multiple "
                         "of 16 bytes",
                         corner[0]));
    }
    for (int n = 1; n < map.rank; ++n) rows_ *= Count(n);
  }

  uint64_t bytes() const { return rows_ * RowBytes(); }

  // Calls `visit(offset in the box, address in the tensor, bytes)` for what is inside the tensor.
  template <class Visit>
  void ForEachRow(Visit visit) const {
    const int64_t first = std::max(corner_[0], 0);
    const int64_t end = std::min<int64_t>(int64_t{corner_[0]} + map.box[0], map.sizes[0]);
    for (uint64_t row = 0; first < end && row < rows_; ++row) {
      uintptr_t address = map.address + first * element_;
      bool inside = true;
      for (uint64_t n = 1, rest = row; n < map.rank; rest /= Count(n++)) {
        const uint64_t index = corner_[n] + rest % Count(n) * map.steps[n];
        inside &= index < map.sizes[n];
        address += index * map.strides[n - 1];
      }
      if (!inside) continue;
      visit(row * RowBytes() + (first - corner_[0]) * element_, address, (end - first) * element_);
    }
  }

  const TensorMap map;

 private:
  uint64_t RowBytes() const { return map.box[0] * element_; }
  uint64_t Count(int n) const { return (map.box[n] + map.steps[n] - 1) / map.steps[n]; }

  const int element_;
  const int32_t* corner_;
  uint64_t rows_ = 1;
};

void RoundToTf32(std::vector<uint32_t>& words) {
  for (uint32_t& bits : words) {
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    if (!is_nan) bits = (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFu;
  }
}

// The bytes of a box, as they will lie at the shared address `to`.
const void* Gather(const Box& box, uintptr_t to, Site* read) {
  static auto& words = *new std::vector<uint32_t>;
  constexpr uint32_t kNanInEveryType = 0x7FF77FF7;
  words.assign(box.bytes() / 4, box.map.fill ? kNanInEveryType : 0);
  char* tile = reinterpret_cast<char*>(words.data());
  box.ForEachRow([&](uint64_t offset, uintptr_t address, uint64_t bytes) {
    const char* row = static_cast<const char*>(kfemu_access_range(address, bytes, read));
    for (uint64_t done = 0; done < bytes; done += kBulkUnit) {
      memcpy(tile + (box.map.Swizzled(to + offset + done) - to), row + done,
             std::min<uint64_t>(kBulkUnit, bytes - done));
    }
  });
  if (box.map.type >= CU_TENSOR_MAP_DATA_TYPE_TFLOAT32) RoundToTf32(words);
  return tile;
}

constexpr int kBoxAlignment = 128;

}  // namespace

KFEMU_EXPORT void kfemu_bulk_load(uintptr_t to, uintptr_t from, uint32_t bytes, uintptr_t barrier,
                                  uint32_t ranks, uint32_t from_shared, Update update,
                                  uint32_t type, Site* write, Site* read, Site* signal) {
  if (!bytes) return;
  Delivery{to, barrier, ranks, write, signal}.Make(bytes, kBulkUnit, {update, int(type)}, [&] {
    CheckEnd(from, bytes, kBulkUnit, from_shared, read);
    return kfemu_access_range(from, bytes, read);
  });
}

KFEMU_EXPORT void kfemu_bulk_store(uintptr_t to, uintptr_t from, uint32_t bytes, Update update,
                                   uint32_t type, Site* write, Site* read) {
  if (!bytes) return;
  const BulkGroups& groups = StartStore();
  const ActingFor reader(groups.reader);
  CheckEnd(from, bytes, kBulkUnit, true, read);
  const void* source = kfemu_access_range(from, bytes, read);
  const ActingFor writer(groups.writer);
  CheckEnd(to, bytes, kBulkUnit, false, write);
  Effect{update, int(type)}.Apply(to, source, bytes, write);
}

KFEMU_EXPORT void kfemu_tensor_load(uintptr_t to, uintptr_t map, uint32_t rank,
                                    const int32_t* corner, uintptr_t barrier, uint32_t ranks,
                                    Site* write, Site* read, Site* signal, Site* map_site) {
  const Box box(map, rank, corner, map_site);
  const void* tile = nullptr;
  Delivery{to, barrier, ranks, write, signal}.Make(
      box.bytes(), kBoxAlignment, {}, [&] { return tile ? tile : tile = Gather(box, to, read); });
}

KFEMU_EXPORT void kfemu_tensor_store(uintptr_t from, uintptr_t map, uint32_t rank,
                                     const int32_t* corner, Update update, Site* write, Site* read,
                                     Site* map_site) {
  const Box box(map, rank, corner, map_site);
  if (*std::min_element(corner, corner + rank) < 0) {
    Fault(write, "out-of-bounds tensor store: unlike a load, it may have no negative coordinate");
  }
  const BulkGroups& groups = StartStore();
  const ActingFor reader(groups.reader);
  CheckEnd(from, box.bytes(), kBoxAlignment, true, read);
  read->size = kBulkUnit;
  box.ForEachRow([&](uint64_t offset, uintptr_t address, uint64_t bytes) {
    alignas(kBulkUnit) char row[256 * sizeof(double)];
    for (uint64_t done = 0; done < bytes; done += kBulkUnit) {
      const uint64_t count = std::min<uint64_t>(kBulkUnit, bytes - done);
      const uintptr_t chunk = box.map.Swizzled(from + offset + done);
      const bool is_whole = count == kBulkUnit;
      memcpy(row + done,
             is_whole ? kfemu_access(chunk, read) : kfemu_access_range(chunk, count, read), count);
    }
    const ActingFor writer(groups.writer);
    Effect{update, box.map.type}.Apply(address, row, bytes, write);
  });
}

KFEMU_EXPORT void kfemu_commit_bulk() { OwnGroups().commit_times.push_back(races.Tick()); }

// Waits for all but the newest `pending` groups.
KFEMU_EXPORT void kfemu_await_bulk(uint32_t pending, uint32_t reads_only) {
  const BulkGroups& groups = OwnGroups();
  if (!groups.reader || groups.commit_times.size() <= pending) return;
  const uint64_t time = groups.commit_times.rbegin()[pending];
  races.Await(groups.reader, time);
  if (!reads_only) races.Await(groups.writer, time);
}

// st.async and red.async. Returns where the access must really be made.
KFEMU_EXPORT void* kfemu_access_signalling(uintptr_t address, uintptr_t barrier, Site* site,
                                           const Site* signal) {
  Mbarrier& counter = Mbarrier::At(barrier, signal);
  const ActingFor writer(counter.agent());
  void* target = kfemu_access(address, site);
  counter.Deliver(site->size, true);
  return target;
}

}  // namespace kfemu
