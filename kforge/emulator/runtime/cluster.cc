#include "cluster.h"

#include <cstring>
#include <map>
#include <vector>

#include "access.h"
#include "races.h"

namespace kfemu {
namespace {

// Within reach of 32-bit shared addresses, as they are in this binary.
constexpr uint64_t kWindowSize = 1 << 20;
// Between variables. Copies keep their address modulo this, on which swizzles depend.
constexpr uint64_t kWindowGap = 1024;
alignas(kWindowGap) char windows[kMaxClusterSize][kWindowSize];

// One shared variable of a cluster of several blocks.
struct Distributed {
  Region* local;
  Region alone;  // what `local` is outside clusters
  Region* copies[kMaxClusterSize];
};

class ClusterBarrier : public Obstacle {
 public:
  void Reset() {
    if (used_) *this = {};
  }

  void Arrive(bool relaxed, const Site* site) {
    const Thread& self = *block.current;
    if (unawaited_[self.id / kWarpSize] >> self.lane & 1) {
      Fault(site, "missing wait: a second arrival at the cluster's barrier, with no wait between");
    }
    arrived_[self.id / kWarpSize] |= Lanes{1} << self.lane;
    unawaited_[self.id / kWarpSize] |= Lanes{1} << self.lane;
    relaxed ? races.ReleaseFenced(signal_, block.cluster_size > 1) : races.Release(signal_);
    used_ = pending_ = true;
  }

  void Await(const Site* site) {
    const Thread& self = *block.current;
    if (!(unawaited_[self.id / kWarpSize] >> self.lane & 1)) {
      Fault(site, "deadlock: a wait at the cluster's barrier, with no arrival before it");
    }
    while (arrived_[self.id / kWarpSize] >> self.lane & 1) Park(*this, site);
    unawaited_[self.id / kWarpSize] &= ~(Lanes{1} << self.lane);
    races.Acquire(opened_);
  }

  bool OpenIfComplete() {
    if (!pending_ || Absent()) return false;
    for (int n = 0; n < block.warp_count; ++n) {
      if (!block.warps[n].alive) races.Release(block.warps[n], signal_);
      arrived_[n] = 0;
    }
    opened_ = signal_.Snapshot();
    pending_ = false;
    Wake(*this);
    return true;
  }

  std::string Describe() const override {
    return Format("the cluster's barrier, which %d threads have not reached", Absent());
  }

 private:
  int Absent() const {
    int count = 0;
    for (int n = 0; n < block.warp_count; ++n) {
      count += __builtin_popcount(block.warps[n].alive & ~arrived_[n]);
    }
    return count;
  }

  bool used_ = false, pending_ = false;
  Lanes arrived_[kMaxLiveThreads / kWarpSize] = {}, unawaited_[kMaxLiveThreads / kWarpSize] = {};
  Signal signal_;
  Knowledge opened_;
};

struct Cluster {
  std::vector<Distributed> variables;
  ClusterBarrier barrier;
  bool has_exited[kMaxClusterSize];
  std::map<Actor, Touch> last_visits[kMaxClusterSize];
};

Cluster& cluster = *new Cluster();

uint3 IndexOfBlock(int rank) {
  const dim3 size = block.launch.cluster;
  const uint3 inside = rank ? Unflatten(rank, size) : uint3{};
  return {block.cluster_index.x * size.x + inside.x, block.cluster_index.y * size.y + inside.y,
          block.cluster_index.z * size.z + inside.z};
}

const Region& SharedRegionAt(uintptr_t address, const Site* site) {
  const Region* region = Memory::Get().Near(address);
  if (!region || region->space != Space::kShared) {
    Fault(site, "an address outside shared memory is mapped to a block of the cluster");
  }
  return *region;
}

}  // namespace

void OpenWindows(const Launch& launch) {
  if (block.cluster_size == 1) return;
  uint64_t offset = 0;
  for (Region* local : SharedRegions(launch)) {
    offset = (offset / kWindowGap + 2) * kWindowGap + local->begin % kWindowGap;
    if (offset + local->size > kWindowSize) {
      Stop(Outcome::kUnsupported, "hundreds of shared variables in a cluster");
    }
    Distributed variable = {local, *local, {}};
    for (int rank = 0; rank < block.cluster_size; ++rank) {
      char* storage = &windows[rank][offset];
      Region& copy = Memory::Get().Add(
          {reinterpret_cast<uintptr_t>(storage), local->size, local->space, local->name, storage});
      copy.rank = rank;
      if (copy.space == Space::kShared) copy.shadow = new Shadow(copy);
      variable.copies[rank] = &copy;
    }
    cluster.variables.push_back(variable);
    offset += local->size;
  }
}

void CloseWindows() {
  for (const Distributed& variable : cluster.variables) {
    *variable.local = variable.alone;
    for (int rank = 0; rank < block.cluster_size; ++rank) {
      delete variable.copies[rank]->shadow;
      Memory::Get().Remove(variable.copies[rank]->begin);
    }
  }
  cluster.variables.clear();
}

void StartCluster() {
  if (block.cluster_size == 1) PoisonShared(block.launch);
  cluster.barrier.Reset();
  for (int rank = 0; rank < block.cluster_size; ++rank) {
    for (const Distributed& variable : cluster.variables) {
      const Region& copy = *variable.copies[rank];
      memset(copy.storage, copy.space == Space::kShared ? kPoison : 0, copy.size);
    }
    cluster.has_exited[rank] = false;
    cluster.last_visits[rank].clear();
  }
  EnterBlock(0);
}

void EnterBlock(int rank) {
  block.rank = rank;
  block.index = IndexOfBlock(rank);
  if (block.cluster_size == 1) return;
  for (const Distributed& variable : cluster.variables) {
    variable.local->storage = variable.copies[rank]->storage;
    variable.local->shadow = variable.copies[rank]->shadow;
  }
  ForgetRegions();
}

std::string NameOfBlock(int rank) {
  const uint3 index = IndexOfBlock(rank);
  return Format("block (%u, %u, %u)", index.x, index.y, index.z);
}

uintptr_t AddressIn(uint32_t rank, uintptr_t address, const Site* site) {
  if (rank >= uint32_t(block.cluster_size)) {
    Fault(site, Format("the block of rank %u is named, but the cluster has only %d", rank,
                       block.cluster_size));
  }
  const Region& region = SharedRegionAt(address, site);
  for (const Distributed& variable : cluster.variables) {
    if (&region != (region.rank < 0 ? variable.local : variable.copies[region.rank])) continue;
    const Region& wanted = int(rank) == block.rank ? *variable.local : *variable.copies[rank];
    return wanted.begin + (address - region.begin);
  }
  return address;
}

void NoteVisit(int rank, const Site* site) {
  const Touch now = races.Now(site);
  const bool is_first = cluster.last_visits[rank].insert_or_assign(now.actor, now).second;
  if (rank == block.rank) return;
  if (is_first && !races.HasHeardFrom(rank)) {
    Fault(site, Format("missing barrier: the shared memory of %s is used before a cluster barrier "
                       "shows that it has started",
                       NameOfBlock(rank).c_str()));
  }
  if (cluster.has_exited[rank]) {
    Fault(site, Format("early exit: the shared memory of %s is used after that block has exited",
                       NameOfBlock(rank).c_str()));
  }
}

void OnBlockExit() {
  cluster.has_exited[block.rank] = true;
  if (cluster.last_visits[block.rank].empty()) return;
  const Knowledge known = races.KnownToBlock();
  for (const auto& [actor, visit] : cluster.last_visits[block.rank]) {
    const bool is_copy = actor >= kFirstAgent;
    if (races.Covers(known, visit) || (is_copy && Waives(Finding::kEarlyExit))) continue;
    races.ReportSuspicion();
    const std::string message = InContext(
        Format("%s: early exit: %s exits while %s may still use its shared memory, as no %s",
               Where(visit.site), NameOfBlock(block.rank).c_str(),
               is_copy ? "this operation" : NameOf(block.threads[actor]).c_str(),
               is_copy ? "thread has waited for it" : "barrier lies between them"));
    Abandon(Outcome::kFault, is_copy ? message + HowToWaive(Finding::kEarlyExit) : message);
  }
}

bool OpenClusterBarrier() { return cluster.barrier.OpenIfComplete(); }

KFEMU_EXPORT void kfemu_cluster_arrive(uint32_t relaxed, const Site* site) {
  cluster.barrier.Arrive(relaxed, site);
}
KFEMU_EXPORT void kfemu_cluster_wait(const Site* site) { cluster.barrier.Await(site); }

KFEMU_EXPORT uintptr_t kfemu_map_shared(uintptr_t address, uint32_t rank, const Site* site) {
  return AddressIn(rank, address, site);
}

KFEMU_EXPORT uint32_t kfemu_rank_of(uintptr_t address, const Site* site) {
  return OwnerOf(SharedRegionAt(address, site));
}

KFEMU_EXPORT uint32_t kfemu_is_cluster_shared(uintptr_t address) {
  const Region* region = Memory::Get().Near(address);
  return region && region->space == Space::kShared;
}

// The special register at `index` in retarget/ptx/machine.py's CLUSTER_REGISTERS.
KFEMU_EXPORT uint32_t kfemu_cluster_special(uint32_t index) {
  const dim3 size = block.launch.cluster, grid = block.launch.grid;
  const uint3 vectors[] = {
      Unflatten(block.rank, size),
      size,
      block.cluster_index,
      {grid.x / size.x, grid.y / size.y, grid.z / size.z},
      {unsigned(block.rank), unsigned(block.cluster_size), block.launch.has_clusters}};
  const uint3 vector = vectors[index / 3];
  return index % 3 == 0 ? vector.x : index % 3 == 1 ? vector.y : vector.z;
}

}  // namespace kfemu
