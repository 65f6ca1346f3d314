#include "mbarrier.h"

#include <cinttypes>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "access.h"
#include "cluster.h"

namespace kfemu {
namespace {

constexpr int64_t kMaxMbarrierCount = (1 << 20) - 1;
// The barrier's own bytes hold only this, so that a stray write to them shows.
constexpr char kMbarrierMark[8] = "barrier";

// Those of the running cluster, by their storage.
std::unordered_map<const char*, Mbarrier>& Mbarriers() {
  static auto* all = new std::unordered_map<const char*, Mbarrier>;
  static uint64_t serial;
  if (std::exchange(serial, block.serial) != block.serial) all->clear();
  return *all;
}

struct MbarrierUser {
  // Its mbarrier.inits since its last fence.mbarrier_init, each in the name of the barrier's agent.
  std::vector<Touch> unfenced;
  // Makes its relaxed operations.
  Actor arriver;

  void Clear() { unfenced.clear(), arriver = 0; }
};

MbarrierUser& OwnUser() {
  static auto* users = new PerThread<MbarrierUser>;
  return users->Own();
}

const Region& RegionOfMbarrier(uintptr_t address, const Site* site) {
  const Region& region = CheckedRegion(address, sizeof kMbarrierMark, site);
  if (region.space != Space::kShared) {
    Fault(site,
          Format("an mbarrier must be in shared memory, not %s", region.Locate(address).c_str()));
  }
  return region;
}

}  // namespace

Mbarrier& Mbarrier::At(uintptr_t address, const Site* site) {
  block.last_site = site;
  const Region& region = RegionOfMbarrier(address, site);
  const auto found = Mbarriers().find(region.StorageAt(address));
  if (found == Mbarriers().end() || memcmp(found->first, kMbarrierMark, sizeof kMbarrierMark)) {
    Fault(site, Format("uninitialised mbarrier %s: %s", region.Locate(address).c_str(),
                       found == Mbarriers().end()
                           ? "no mbarrier.init, with a barrier after it, comes before this use"
                           : "it has been invalidated or overwritten"));
  }
  const Touch initialised = found->second.initialised_;
  if (!races.Precedes(initialised) && !races.Precedes({initialised.time, found->second.agent_})) {
    Fault(site, Format("uninitialised mbarrier %s: no barrier lies between its mbarrier.init at %s "
                       "and this use. A .relaxed arrival counts only after fence.mbarrier_init",
                       region.Locate(address).c_str(), Where(initialised.site)));
  }
  return found->second;
}

Mbarrier& Mbarrier::AtRelaxed(uintptr_t address, const Site* site) {
  if (block.cluster_size == 1) return At(address, site);
  Actor& arriver = OwnUser().arriver;
  if (!arriver) arriver = races.NewAgent();
  const ActingFor visitor(arriver);
  Mbarrier& barrier = At(address, site);
  barrier.signal_.Raise(arriver, races.Tick());
  races.Await(arriver, races.Tick());
  return barrier;
}

void Mbarrier::Initialise(uintptr_t address, uint32_t count, Site* site) {
  const Region& region = RegionOfMbarrier(address, site);
  if (count < 1 || count > kMaxMbarrierCount) {
    Fault(site, Format("an mbarrier for %u arrivals, where 1 to 1048575 are allowed", count));
  }
  char* storage = static_cast<char*>(kfemu_access_range(address, sizeof kMbarrierMark, site));
  memcpy(storage, kMbarrierMark, sizeof kMbarrierMark);
  Mbarrier& self = Mbarriers()[storage];
  if (!self.region_) self.agent_ = races.NewAgent();
  self.region_ = &region, self.offset_ = address - region.begin, self.storage_ = storage;
  self.rank_ = OwnerOf(region);
  self.initialised_ = races.Now(site);
  OwnUser().unfenced.push_back({races.Tick(), self.agent_});
  self.phase_ = self.expected_bytes_ = self.delivered_bytes_ = 0;
  self.expected_ = self.pending_ = count;
  self.signal_ = {};
  self.remote_.reset();
  self.completed_ = {};
}

void Mbarrier::Invalidate() { memset(storage_, kPoison, sizeof kMbarrierMark); }

Signal& Mbarrier::SignalOfThread() {
  if (rank_ == block.rank) return signal_;
  return (remote_ ? *remote_ : remote_.emplace()).wide;
}

uint64_t Mbarrier::Arrive(uint32_t count, bool drops, uint32_t flags, const Site* site) {
  if (count > pending_) {
    Fault(site, Format("too many arrivals: %u more at %s", count, Describe().c_str()));
  }
  const uint64_t state = uint64_t{pending_} << 32 | phase_;
  const bool is_remote = rank_ != block.rank;
  Signal& signal = SignalOfThread();
  if (!(flags & kReleasing)) {
    races.ReleaseFenced(signal, is_remote);
  } else if (is_remote && !(flags & kBeyondBlock)) {
    races.Release(remote_->narrow);
    races.PassOnFenced(signal);
  } else {
    races.Release(signal);
  }
  pending_ -= count;
  if (drops) expected_ -= count;
  AdvanceIfComplete();
  return state;
}

void Mbarrier::ExpectBytes(int64_t bytes, const Site* site) {
  expected_bytes_ += bytes;
  if (expected_bytes_ - delivered_bytes_ > kMaxMbarrierCount) {
    Fault(site, Format("%s expects over 1048575 bytes at once", Name().c_str()));
  }
  if (bytes) AdvanceIfComplete();
}

void Mbarrier::Deliver(uint32_t bytes, bool releases) {
  releases ? races.Release(SignalOfThread()) : races.PassOn(SignalOfThread());
  signal_.Raise(agent_, races.Tick());
  delivered_bytes_ += bytes;
  AdvanceIfComplete();
}

bool Mbarrier::Test(uint32_t parity, uint32_t flags, const Site* site) {
  if (rank_ != block.rank) Fault(site, "a wait at an mbarrier of another block");
  if (phase_ % 2 == parity % 2) Park(*this, site);
  if (phase_ % 2 == parity % 2) return false;
  races.Learn(completed_, flags);
  return true;
}

void Mbarrier::AdvanceIfComplete() {
  block.idle_polls = 0;
  if (pending_ || expected_bytes_ != delivered_bytes_) return;
  ++phase_;
  pending_ = expected_;
  expected_bytes_ = delivered_bytes_ = 0;
  const Knowledge own = signal_.Snapshot();
  completed_ = {own, own};
  if (remote_) {
    const Knowledge sure = Join(own, remote_->narrow.Snapshot(Clocks::kSharedReuse));
    completed_ = {Join(sure, remote_->wide.Snapshot(Clocks::kSharedReuse)),
                  Join(sure, remote_->wide.Snapshot())};
  }
  Wake(*this);
}

std::string Mbarrier::Name() const {
  return "the mbarrier " + region_->Locate(region_->begin + offset_);
}

std::string Mbarrier::Describe() const {
  std::string text = Format("%s, whose phase %u (parity %u) has had %u of %u arrivals",
                            Name().c_str(), phase_, phase_ % 2, expected_ - pending_, expected_);
  if (!expected_bytes_ && !delivered_bytes_) return text;
  return text + Format(", and %" PRId64 " bytes where expect_tx announced %" PRId64,
                       delivered_bytes_, expected_bytes_);
}

KFEMU_EXPORT void kfemu_mbarrier_init(uintptr_t address, uint32_t count, Site* site) {
  Mbarrier::Initialise(address, count, site);
}

KFEMU_EXPORT void kfemu_fence_mbarrier_init() {
  for (Touch init : std::exchange(OwnUser().unfenced, {})) races.FenceOnly(init.actor, init.time);
}

KFEMU_EXPORT void kfemu_mbarrier_inval(uintptr_t address, const Site* site) {
  Mbarrier::At(address, site).Invalidate();
}

KFEMU_EXPORT uint64_t kfemu_mbarrier_arrive(uintptr_t address, uint32_t count, uint32_t bytes,
                                            uint32_t drops, uint32_t may_complete, uint32_t flags,
                                            const Site* site) {
  Mbarrier& barrier =
      flags & kReleasing ? Mbarrier::At(address, site) : Mbarrier::AtRelaxed(address, site);
  barrier.ExpectBytes(bytes, site);
  const uint64_t state = barrier.Arrive(count, drops, flags, site);
  if (!may_complete && barrier.phase() != uint32_t(state)) {
    Fault(site, "an arrival marked .noComplete completes the mbarrier's phase");
  }
  return state;
}

KFEMU_EXPORT void kfemu_mbarrier_expect_tx(uintptr_t address, uint32_t bytes, const Site* site) {
  Mbarrier::At(address, site).ExpectBytes(bytes, site);
}

KFEMU_EXPORT void kfemu_mbarrier_complete_tx(uintptr_t address, uint32_t bytes, const Site* site) {
  Mbarrier::AtRelaxed(address, site).ExpectBytes(-int64_t{bytes}, site);
}

KFEMU_EXPORT uint32_t kfemu_mbarrier_test(uintptr_t address, uint32_t parity, uint32_t flags,
                                          const Site* site) {
  return Mbarrier::At(address, site).Test(parity, flags, site);
}

}  // namespace kfemu
