#include "races.h"

#include <algorithm>
#include <cstring>

namespace kfemu {

Races races;

namespace {

// Atomics may overlap each other, and a compare-and-swap may overlap the read that prepares it.
// In global memory, a volatile read is how a block waits for another's flag.
bool Compatible(const Shadow& shadow, const Site* a, const Site* b) {
  if (a->flags & b->flags & kAtomic) return true;
  auto waits = [](const Site* site) { return (site->flags & (kPolls | kWrite)) == kPolls; };
  if (shadow.is_global && (waits(a) || waits(b))) return true;
  return (a->flags & kSwaps && !(b->flags & kWrite)) || (b->flags & kSwaps && !(a->flags & kWrite));
}

}  // namespace

void Shadow::Reset() {
  shift_ = 4;
  cells_.assign((region.size >> shift_) + 1, Cell{});
}

[[gnu::noinline]] void Shadow::Split() {
  const size_t count = cells_.size();
  cells_.resize(2 * count);
  for (size_t i = count; i-- > 0;) cells_[2 * i] = cells_[2 * i + 1] = cells_[i];
  --shift_;
}

inline bool Races::OrderedInBlock(Touch earlier, const Thread& self) const {
  if (earlier.time < epoch_start_ || earlier.thread == self.id) return true;
  if (earlier.thread / kWarpSize != self.id / kWarpSize) return false;
  const WarpClocks& clocks = warps_[self.id / kWarpSize];
  return earlier.time < clocks.all ||
         earlier.time < clocks.pair[self.lane][earlier.thread % kWarpSize];
}

[[gnu::noinline]] bool Races::HandedOff(Touch earlier) const {
  if (last_atomic_read_ < block_start_ || last_atomic_read_ <= earlier.time) return false;
  if (earlier.site->flags & kAtomic) return true;
  const auto after = std::partition_point(fences_->begin(), fences_->end(), [&](Fences each) {
    return each.block_start <= earlier.time;
  });
  return after != fences_->begin() && after[-1].last > earlier.time;
}

inline bool Races::Ordered(const Shadow& shadow, Touch earlier, const Thread& self) const {
  if (!shadow.is_global) return OrderedInBlock(earlier, self);
  if (earlier.time < launch_start_) return true;
  return (earlier.time >= block_start_ && OrderedInBlock(earlier, self)) || HandedOff(earlier);
}

void Races::StartLaunch() {
  launch_start_ = ++clock_;
  if (!fences_) fences_ = new std::vector<Fences>;
  fences_->clear();
}

void Races::Fence() {
  if (fences_->empty() || fences_->back().block_start != block_start_) {
    fences_->push_back({block_start_});
  }
  fences_->back().last = ++clock_;
}

void Races::EndEpoch() {
  ReportSuspicion();
  ForgetHistory();
}

void Races::Synchronise(const Warp& warp, Lanes group) {
  if (last_access_ < epoch_start_) return;
  WarpClocks& clocks = warps_[&warp - block.warps];
  ++clock_;
  if (group == warp.alive) {
    clocks.all = clock_;
    return;
  }
  uint64_t known[kWarpSize] = {};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (!(group >> lane & 1)) continue;
    for (int other = 0; other < kWarpSize; ++other) {
      if (clocks.pair[lane][other] > known[other]) known[other] = clocks.pair[lane][other];
    }
    known[lane] = clock_;
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (group >> lane & 1) memcpy(clocks.pair[lane], known, sizeof known);
  }
}

[[gnu::always_inline]] inline void Races::Read(Shadow& shadow, uint64_t offset, uint64_t size,
                                               Touch now) {
  const Thread& self = *block.current;
  bool any_set = false, any_unset = false;
  for (Cell& cell : shadow.At(offset, size)) {
    (cell.write.time < block_start_ ? any_unset : any_set) = true;
    if (!Ordered(shadow, cell.write, self) && !Compatible(shadow, cell.write.site, now.site)) {
      SuspectRace(shadow, offset, cell.write, true, now);
    }
    if (Ordered(shadow, cell.read, self)) cell.read = now;
  }
  if (shadow.is_global) return;
  if (any_unset && !(now.site->flags & kMayBeUnset) && !(any_set && now.site->flags & kCopies)) {
    SuspectUnset(shadow, offset, now);
  }
}

[[gnu::always_inline]] inline void Races::Write(Shadow& shadow, uint64_t offset, uint64_t size,
                                                Touch now) {
  const Thread& self = *block.current;
  for (Cell& cell : shadow.At(offset, size)) {
    if (!Ordered(shadow, cell.write, self) && !Compatible(shadow, cell.write.site, now.site)) {
      Doubt({&shadow, offset, size, cell.write, now, true, {}});
    } else if (!Ordered(shadow, cell.read, self) && !Compatible(shadow, cell.read.site, now.site)) {
      Doubt({&shadow, offset, size, cell.read, now, false, {}});
    }
    cell.write = now;
  }
}

[[gnu::always_inline]] inline void Races::Record(Shadow& shadow, uint64_t offset, uint64_t size,
                                                 const Site* site) {
  if (doubt_.shadow) SettleDoubt();
  if (site->flags & kReleases) Fence();
  const Touch now = {last_access_ = clock_, block.current->id, site};
  if (site->flags & kRead) Read(shadow, offset, size, now);
  if (site->flags & kWrite) Write(shadow, offset, size, now);
  if (shadow.is_global && site->flags & kPolls) last_atomic_read_ = ++clock_;
}

[[gnu::noinline]] void Races::Doubt(const DoubtfulWrite& write) {
  if (write.size > sizeof write.before) {
    return SuspectRace(*write.shadow, write.offset, write.earlier, write.earlier_wrote,
                       write.later);
  }
  doubt_ = write;
  memcpy(doubt_.before, write.shadow->region.storage + write.offset, write.size);
}

[[gnu::noinline]] void Races::SettleDoubt() {
  const Shadow& shadow = *doubt_.shadow;
  doubt_.shadow = nullptr;
  if (memcmp(doubt_.before, shadow.region.storage + doubt_.offset, doubt_.size) != 0) {
    SuspectRace(shadow, doubt_.offset, doubt_.earlier, doubt_.earlier_wrote, doubt_.later);
  }
}

[[gnu::noinline]] void Races::SuspectUnset(const Shadow& shadow, uint64_t offset, Touch now) {
  if (suspicion_ != Suspicion::kNone) return;
  suspicion_ = Suspicion::kUnset;
  message_ = new std::string(Format(
      "%s: read of unset shared memory: %s reads %s, which no thread has written", Where(now.site),
      NameOf(*block.current).c_str(), shadow.region.Locate(shadow.region.begin + offset).c_str()));
}

[[gnu::noinline]] void Races::SuspectRace(const Shadow& shadow, uint64_t offset, Touch earlier,
                                          bool earlier_wrote, Touch later) {
  if (suspicion_ == Suspicion::kRace) return;
  suspicion_ = Suspicion::kRace;
  delete message_;
  if (shadow.is_global) {
    const std::string other = earlier.time < block_start_ ? "a thread of another block"
                                                          : NameOf(block.threads[earlier.thread]);
    message_ = new std::string(
        Format("%s: data race: %s %s %s, which %s %s at %s, and nothing orders the two",
               Where(later.site), NameOf(block.threads[later.thread]).c_str(),
               later.site->flags & kWrite ? "writes" : "reads",
               shadow.region.Locate(shadow.region.begin + offset).c_str(), other.c_str(),
               earlier_wrote ? "wrote" : "read", Where(earlier.site)));
    return;
  }
  const bool one_warp = earlier.thread / kWarpSize == later.thread / kWarpSize;
  message_ = new std::string(
      Format("%s: missing barrier: %s %s %s, which %s %s at %s, and no %s lies between them",
             Where(later.site), NameOf(block.threads[later.thread]).c_str(),
             later.site->flags & kWrite ? "writes" : "reads",
             shadow.region.Locate(shadow.region.begin + offset).c_str(),
             NameOf(block.threads[earlier.thread]).c_str(), earlier_wrote ? "wrote" : "read",
             Where(earlier.site), one_warp ? "__syncwarp or __syncthreads" : "__syncthreads"));
}

void Races::ReportSuspicion() {
  if (doubt_.shadow) SettleDoubt();
  if (suspicion_ != Suspicion::kNone) Abandon(Outcome::kFault, InContext(*message_));
}

}  // namespace kfemu
