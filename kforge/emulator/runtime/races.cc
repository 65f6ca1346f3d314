#include "races.h"

#include <algorithm>
#include <cstring>

#include "hints.h"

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

// An agent does its work in order, and a warp's first reader is a witness for its other lanes.
bool AreAlike(Touch a, Touch b) {
  return IsAgent(a) ? a.actor == b.actor : a.actor / kWarpSize == b.actor / kWarpSize;
}

}  // namespace

void Shadow::Reset() {
  shift_ = 4;
  cells_.assign((region.size >> shift_) + 1, Cell{});
  other_readers_.clear();
}

std::vector<Touch>& Shadow::OtherReaders(const Cell& cell) {
  other_readers_.resize(cells_.size());
  return other_readers_[&cell - cells_.data()];
}

[[gnu::noinline]] void Shadow::Split() {
  const size_t count = cells_.size();
  cells_.resize(2 * count);
  for (size_t i = count; i-- > 0;) cells_[2 * i] = cells_[2 * i + 1] = cells_[i];
  if (has_other_readers()) {
    other_readers_.resize(2 * count);
    for (size_t i = 2 * count; i-- > 1;) other_readers_[i] = other_readers_[i / 2];
  }
  --shift_;
}

// Triton gives a tile that is smaller than its block to several threads. All of them load it, and
// one stores it. If another goes on to use what it loaded, one of the orders gives a wrong result.
inline bool Races::MayBeSpare(const Shadow& shadow, Touch load, Touch store) const {
  return shadow.is_global && std::min(load.time, store.time) >= block_start_ &&
         load.site->flags & kRepeated && load.site < store.site;
}

// Only if the writer has loaded the element too.
[[gnu::noinline]] bool Races::ExcuseRepeat(const Shadow& shadow, const Cell& cell, Touch now) {
  if (!MayBeSpare(shadow, now, cell.write) || cell.read.time < block_start_ ||
      cell.read.actor != cell.write.actor) {
    return false;
  }
  if (!HasHint()) {
    Hint(now.site, Format("several threads load an element that one of them overwrites at %s. If "
                          "it has other uses, put tl.debug_barrier() between the two",
                          Where(cell.write.site)));
  }
  return true;
}

[[gnu::always_inline]] inline void Races::Read(Shadow& shadow, uint64_t offset, uint64_t size,
                                               Touch now) {
  const Thread& self = *block.current;
  bool any_set = false, any_unset = false;
  for (Cell& cell : shadow.At(offset, size)) {
    (cell.write.time < block_start_ ? any_unset : any_set) = true;
    if (!Ordered(shadow, cell.write, self) && !Compatible(shadow, cell.write.site, now.site) &&
        !ExcuseRepeat(shadow, cell, now)) {
      SuspectRace(shadow, offset, cell.write, true, now, self, LacksScope(cell.write));
    }
    if (Ordered(shadow, cell.read, self)) {
      cell.read = now;
    } else if (uses_clocks_ && !shadow.is_global) {
      KeepOtherReader(shadow, cell, now);
    }
  }
  if (now.site->flags & kAsyncProxy) CheckProxy(shadow, offset, size, now);
  if (shadow.is_global) return;
  if (any_unset && !(now.site->flags & kMayBeUnset) && !(any_set && now.site->flags & kCopies)) {
    SuspectUnset(shadow, offset, now);
  }
}

[[gnu::always_inline]] inline void Races::Write(Shadow& shadow, uint64_t offset, uint64_t size,
                                                Touch now) {
  const Thread& self = *block.current;
  if (now.site->flags & kAsyncProxy && shadow.is_global) CheckProxy(shadow, offset, size, now);
  for (Cell& cell : shadow.At(offset, size)) {
    if (!Ordered(shadow, cell.write, self) && !Compatible(shadow, cell.write.site, now.site) &&
        !MayReuse(shadow, cell.write, self)) {
      Doubt({&shadow, offset, size, cell.write, now, true});
    } else if (!Ordered(shadow, cell.read, self) && !Compatible(shadow, cell.read.site, now.site) &&
               !MayBeSpare(shadow, cell.read, now)) {
      Doubt({&shadow, offset, size, cell.read, now, false});
    }
    cell.write = now;
  }
  if (shadow.has_other_readers()) CheckOtherReaders(shadow, offset, size, now);
}

[[gnu::noinline]] void Races::KeepOtherReader(Shadow& shadow, Cell& cell, Touch now) {
  auto stands_for_now = [&](Touch& reader) {
    if (!AreAlike(reader, now)) return false;
    if (IsAgent(now) ? now.time > reader.time : Precedes(reader)) reader = now;
    return true;
  };
  if (stands_for_now(cell.read)) return;
  std::vector<Touch>& others = shadow.OtherReaders(cell);
  if (std::none_of(others.begin(), others.end(), stands_for_now)) others.push_back(now);
}

[[gnu::noinline]] void Races::CheckOtherReaders(Shadow& shadow, uint64_t offset, uint64_t size,
                                                Touch now) {
  for (const Cell& cell : shadow.At(offset, size)) {
    std::vector<Touch>& others = shadow.OtherReaders(cell);
    for (Touch reader : others) {
      if (Precedes(reader) || Compatible(shadow, reader.site, now.site)) continue;
      Doubt({&shadow, offset, size, reader, now, false});
    }
    others.clear();
  }
}

[[gnu::noinline]] void Races::CheckProxy(Shadow& shadow, uint64_t offset, uint64_t size,
                                         Touch now) {
  for (const Cell& cell : shadow.At(offset, size)) {
    if (!IsProxied(shadow, cell.write)) SuspectUnfenced(shadow, offset, cell.write, now);
  }
}

inline void Races::FinishWrite(Shadow& shadow, uint64_t offset, const Site* site) {
  if (doubt_.shadow) SettleDoubt();
  last_access_ = clock_;
  for (Cell& cell : shadow.At(offset, site->size)) cell.write = Now(site);
}

[[gnu::always_inline]] inline bool Races::RecordIfSettled(Shadow& shadow, uint64_t offset,
                                                          uint64_t size, const Site* site) {
  const bool only_reads = (site->flags & ~(kCopies | kMayBeUnset)) == kRead;
  if (!only_reads || shadow.is_global || uses_clocks_ || doubt_.shadow ||
      !shadow.Fits(offset, size)) {
    return false;
  }
  const Thread& self = *block.current;
  for (Cell& cell : shadow.At(offset, size)) {
    const Touch write = cell.write;
    if (IsAgent(write) || write.time < block_start_ || write.time >= epoch_start_) return false;
    if (OrderedByBarriers(cell.read, self)) cell.read = {clock_, self.id, site};
  }
  last_access_ = clock_;
  return true;
}

[[gnu::always_inline]] inline void Races::Record(Shadow& shadow, uint64_t offset, uint64_t size,
                                                 const Site* site) {
  if (doubt_.shadow) SettleDoubt();
  if (site->flags & kReleases) NoteFence(lessons_->fences);
  last_access_ = clock_;
  const Touch now = Now(site);
  if (site->flags & kRead) Read(shadow, offset, size, now);
  if (site->flags & kWrite) Write(shadow, offset, size, now);
  if (shadow.is_global && site->flags & kPolls) last_atomic_read_ = ++clock_;
}

[[gnu::noinline]] void Races::Doubt(const DoubtfulWrite& write) {
  if (doubt_.shadow) return;
  doubt_ = write;
  doubt_.lacks_scope = LacksScope(write.earlier);
  doubter_ = block.current;
  before_doubt_->assign(write.shadow->region.storage + write.offset, write.size);
}

[[gnu::noinline]] void Races::SettleDoubt() {
  const Shadow& shadow = *doubt_.shadow;
  doubt_.shadow = nullptr;
  if (memcmp(before_doubt_->data(), shadow.region.storage + doubt_.offset, doubt_.size) != 0) {
    SuspectRace(shadow, doubt_.offset, doubt_.earlier, doubt_.earlier_wrote, doubt_.later,
                *doubter_, doubt_.lacks_scope);
  }
}

}  // namespace kfemu
