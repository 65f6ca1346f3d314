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

bool IsAgent(Touch touch) { return touch.actor >= kFirstAgent; }

// An agent does its work in order, and a warp's first reader is a witness for its other lanes.
bool AreAlike(Touch a, Touch b) {
  return IsAgent(a) ? a.actor == b.actor : a.actor / kWarpSize == b.actor / kWarpSize;
}

// As in "thread (1, 0, 0) reads".
std::string DescribeAccess(Touch now, const Thread& by) {
  return Format("%s%s %s", IsAgent(now) ? "an asynchronous operation of " : "", NameOf(by).c_str(),
                now.site->flags & kWrite ? "writes" : "reads");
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

[[gnu::noinline]] bool Races::Knows(const Thread& self, Touch earlier, bool is_global) const {
  const Knowledge& own = lessons_->known[self.id];
  return is_global ? own && earlier.time < own->Of(earlier.actor) : Covers(own, earlier);
}

// By those of the whole block, or of the warp. None of them waits for an agent.
[[gnu::always_inline]] inline bool Races::OrderedByBarriers(Touch earlier,
                                                            const Thread& self) const {
  if (IsAgent(earlier)) return earlier.time < block_start_;
  if (earlier.time < epoch_start_ || earlier.actor == self.id) return true;
  if (earlier.actor / kWarpSize != self.id / kWarpSize) return false;
  const WarpClocks& clocks = warps_[self.id / kWarpSize];
  return earlier.time < clocks.all ||
         earlier.time < clocks.pair[self.lane][earlier.actor % kWarpSize];
}

inline bool Races::OrderedInBlock(Touch earlier, const Thread& self, bool is_global) const {
  return OrderedByBarriers(earlier, self) || (uses_clocks_ && Knows(self, earlier, is_global));
}

// Whether its block made one of these later.
bool Races::HasFenceAfter(const std::vector<Fences>& fences, Touch earlier) {
  const auto after = std::partition_point(
      fences.begin(), fences.end(), [&](Fences each) { return each.block_start <= earlier.time; });
  return after != fences.begin() && after[-1].last > earlier.time;
}

[[gnu::noinline]] bool Races::HandedOff(Touch earlier) const {
  if (last_atomic_read_ < block_start_ || last_atomic_read_ <= earlier.time) return false;
  return earlier.site->flags & kAtomic || HasFenceAfter(lessons_->fences, earlier);
}

inline bool Races::Ordered(const Shadow& shadow, Touch earlier, const Thread& self) const {
  if (!shadow.is_global) return OrderedInBlock(earlier, self, false);
  if (earlier.time < finished_before_) return true;
  if (earlier.time < launch_start_) return last_atomic_read_ >= block_start_;
  return (earlier.time >= block_start_ && OrderedInBlock(earlier, self, true)) ||
         HandedOff(earlier);
}

void Races::StartLaunch() {
  const uint64_t previous = std::exchange(launch_start_, ++clock_);
  overlap_start_ = block.launch.overlaps ? previous : launch_start_;
  if (!lessons_) {
    lessons_ = new Lessons();
    before_doubt_ = new std::string;
  }
  lessons_->fences.clear();
  lessons_->proxy_fences.clear();
  uses_clocks_ = block.cluster_size > 1;
}

// What is known of earlier blocks may stay, as it is older than all that this one will do.
void Races::StartBlock() {
  block_start_ = epoch_start_ = ++clock_;
  ++clock_;  // so that to know of the start is to know of no access
  finished_before_ = overlap_start_;
  agent_ = {};
  lessons_->agent_count = 0;
  lessons_->is_relaxed = false;
  std::fill_n(lessons_->observed, block.cluster_size, nullptr);
  if (uses_clocks_) std::fill_n(lessons_->known, block.warp_count * kWarpSize, nullptr);
}

void Races::Tell(Signal& signal) {
  const Thread& self = *block.current;
  const WarpClocks& clocks = warps_[self.id / kWarpSize];
  signal.Merge(lessons_->known[self.id]);
  for (int lane = kWarpSize; lane-- > 0;) {
    signal.Raise(self.id - self.lane + lane, std::max(clocks.all, clocks.pair[self.lane][lane]));
  }
  signal.Raise(self.id, ++clock_);
}

void Races::FenceProxy(uint32_t flags) {
  for (bool is_global : {false, true}) {
    if (!(flags & (is_global ? kOfGlobal : kOfShared))) continue;
    Tell(lessons_->proxied[is_global].signal);
    lessons_->proxied[is_global].epoch = epoch_start_;
  }
  if (!(flags & kOfGlobal)) return;
  NoteFence(lessons_->proxy_fences);
  if (last_atomic_read_ >= block_start_) lessons_->proxied_hand_off = clock_;
}

void Races::Fence(uint32_t flags) {
  if (flags & kReleasing && flags & kOfGlobal) NoteFence(lessons_->fences);
  // An mbarrier is initialised before a __syncthreads, which serves for any fence before that.
  if (!uses_clocks_ && !block.launch.has_clusters) return;
  auto restricted = [&](const Knowledge& all) {
    return !all || flags & kOfGlobal ? all
                                     : std::make_shared<Clocks>(all->Narrowed(Clocks::kShared));
  };
  Relaxed& own = lessons_->relaxed.Own();
  if (flags & kAcquiring) Acquire(restricted(own.observed));
  if (!(flags & kReleasing)) return;
  Signal done;
  Tell(done);
  const Knowledge released = restricted(done.Snapshot());
  own.released[false].Merge(released);
  if (flags & kBeyondBlock) own.released[true].Merge(released);
}

void Races::FenceOnly(Actor agent, uint64_t time) {
  for (Signal& signal : lessons_->relaxed.Own().released) signal.Raise(agent, time);
}

void Races::ReleaseFenced(Signal& signal, bool beyond_block) {
  uses_clocks_ = lessons_->is_relaxed = true;
  signal.Merge(lessons_->relaxed.Own().released[beyond_block].Snapshot());
  signal.Raise(block.current->id, block_start_ + 1);
}

void Races::Observe(const Knowledge& knowledge) {
  Knowledge &own = lessons_->relaxed.Own().observed, &all = lessons_->observed[block.rank];
  lessons_->is_relaxed = true;
  own = Join(own, knowledge);
  all = Join(all, knowledge);
}

void Races::Release(Signal& signal) {
  uses_clocks_ = true;
  Tell(signal);
}

void Races::Release(const Warp& warp, Signal& signal) {
  uses_clocks_ = true;
  ++clock_;
  const int first = (&warp - block.warps) * kWarpSize;
  for (int id = first + kWarpSize; id-- > first;) {
    signal.Merge(lessons_->known[id]);
    signal.Raise(id, clock_);
  }
}

void Races::Acquire(const Knowledge& knowledge) {
  Knowledge& own = lessons_->known[block.current->id];
  if (knowledge && own != knowledge) own = Join(own, knowledge);
}

void Races::Acquire(const Warp& warp, const Knowledge& knowledge) {
  Knowledge* lanes = &lessons_->known[(&warp - block.warps) * kWarpSize];
  for (int lane = 0; lane < kWarpSize; ++lane) lanes[lane] = Join(lanes[lane], knowledge);
}

Actor Races::NewAgent() {
  uses_clocks_ = true;
  if (kFirstAgent + lessons_->agent_count == kUnawaited) {
    Abandon(Outcome::kUnsupported, "over 32,000 mbarriers and copying threads in one cluster");
  }
  return kFirstAgent + lessons_->agent_count++;
}

void Races::Await(Actor agent, uint64_t time) {
  const size_t index = agent - kFirstAgent;
  if (index >= lessons_->awaited.size()) lessons_->awaited.resize(index + 1);
  Knowledge& lesson = lessons_->awaited[index];
  if (!lesson || lesson->Of(agent) != time) {
    Signal signal;
    signal.Raise(agent, time);
    lesson = signal.Snapshot();
  }
  Acquire(lesson);
}

bool Races::HasHeardFrom(int rank) const {
  const Knowledge own = Join(lessons_->known[block.current->id], lessons_->relaxed.Own().observed);
  for (int n = 0; own && n < block.thread_count; ++n) {
    if (own->Of(rank * block.stride + n, Clocks::kShared) > block_start_) return true;
  }
  return false;
}

Knowledge Races::KnownToBlock() const {
  Signal all;
  all.Merge(lessons_->observed[block.rank]);
  for (int n = 0; n < block.thread_count; ++n) {
    all.Merge(lessons_->known[block.rank * block.stride + n]);
  }
  return all.Snapshot();
}

[[gnu::noinline]] void Races::Share(const Warp& warp, Lanes group) {
  Knowledge* lanes = &lessons_->known[(&warp - block.warps) * kWarpSize];
  Knowledge all = lanes[__builtin_ctz(group)];
  for (Lanes left = group; left; left &= left - 1) {
    if (lanes[__builtin_ctz(left)] != all) all = Join(all, lanes[__builtin_ctz(left)]);
  }
  for (Lanes left = group; left; left &= left - 1) {
    if (lanes[__builtin_ctz(left)] != all) lanes[__builtin_ctz(left)] = all;
  }
}

void Races::NoteFence(std::vector<Fences>& fences) {
  if (fences.empty() || fences.back().block_start != block_start_) fences.push_back({block_start_});
  fences.back().last = ++clock_;
}

void Races::EndEpoch() {
  ReportSuspicion();
  ForgetHistory();
}

void Races::Synchronise(const Warp& warp, Lanes group) {
  if (uses_clocks_) Share(warp, group);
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
      SuspectRace(shadow, offset, cell.write, true, now, self);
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
    if (!Ordered(shadow, cell.write, self) && !Compatible(shadow, cell.write.site, now.site)) {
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

// Either the writer's fence will do, or that of any thread that has synchronised with it since.
bool Races::IsProxied(const Shadow& shadow, Touch write) const {
  if (write.time < (shadow.is_global ? launch_start_ : block_start_) || IsAgent(write) ||
      write.site->flags & kNeedsNoFence) {
    return true;
  }
  if (write.time < block_start_) {
    return lessons_->proxied_hand_off > block_start_ ||
           HasFenceAfter(lessons_->proxy_fences, write);
  }
  const Proxied& proxied = lessons_->proxied[shadow.is_global];
  const Clocks::Reach reach = shadow.is_global ? Clocks::kAll : Clocks::kShared;
  return write.time < std::max(proxied.epoch, proxied.signal.clocks().Of(write.actor, reach));
}

[[gnu::noinline]] void Races::CheckProxy(Shadow& shadow, uint64_t offset, uint64_t size,
                                         Touch now) {
  for (const Cell& cell : shadow.At(offset, size)) {
    const Touch write = cell.write;
    if (IsProxied(shadow, write) || suspicion_ != Suspicion::kNone) continue;
    const std::string writer = write.time < block_start_ ? "a thread of another block"
                                                         : NameOf(block.threads[write.actor]);
    suspicion_ = Suspicion::kRace;
    message_ = new std::string(
        Format("%s: missing fence: %s %s, which %s wrote at %s, and no "
               "fence.proxy.async%s lies between them",
               Where(now.site), DescribeAccess(now, *block.current).c_str(),
               shadow.region.Locate(shadow.region.begin + offset).c_str(), writer.c_str(),
               Where(write.site), shadow.is_global ? ".global" : ""));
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
  doubter_ = block.current;
  before_doubt_->assign(write.shadow->region.storage + write.offset, write.size);
}

[[gnu::noinline]] void Races::SettleDoubt() {
  const Shadow& shadow = *doubt_.shadow;
  doubt_.shadow = nullptr;
  if (memcmp(before_doubt_->data(), shadow.region.storage + doubt_.offset, doubt_.size) != 0) {
    SuspectRace(shadow, doubt_.offset, doubt_.earlier, doubt_.earlier_wrote, doubt_.later,
                *doubter_);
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
                                          bool earlier_wrote, Touch later, const Thread& by) {
  if (suspicion_ == Suspicion::kRace) return;
  suspicion_ = Suspicion::kRace;
  delete message_;
  const bool is_local = earlier.time >= block_start_;
  const char *kind = "missing barrier", *lack = "no __syncthreads lies between them";
  std::string other;
  if (shadow.is_global && earlier.time < launch_start_) {
    kind = "missing griddepcontrol.wait", lack = "this launch may start before that one ends";
    other = "the kernel in front of it";
  } else if (is_local && IsAgent(earlier)) {
    kind = "missing wait", lack = "no wait for that lies between them";
    other = "an asynchronous operation";
  } else {
    other = is_local ? NameOf(block.threads[earlier.actor]) : "a thread of another block";
    if (shadow.is_global) {
      kind = "data race", lack = "nothing orders the two";
    } else if (earlier.actor / kWarpSize == by.id / kWarpSize) {
      lack = "no __syncwarp or __syncthreads lies between them";
    } else if (uses_clocks_) {
      lack = "no barrier lies between them";
    }
  }
  const char* aside = is_local && lessons_->is_relaxed
                          ? ". A .relaxed arrival or wait orders nothing without a fence"
                          : "";
  message_ = new std::string(Format(
      "%s: %s: %s %s, which %s %s at %s, and %s%s", Where(later.site), kind,
      DescribeAccess(later, by).c_str(), shadow.region.Locate(shadow.region.begin + offset).c_str(),
      other.c_str(), earlier_wrote ? "wrote" : "read", Where(earlier.site), lack, aside));
}

void Races::ReportSuspicion() {
  if (doubt_.shadow) SettleDoubt();
  if (suspicion_ != Suspicion::kNone) Abandon(Outcome::kFault, InContext(*message_));
}

KFEMU_EXPORT void kfemu_await_earlier_launch() {
  races.AwaitEarlierLaunch();
  NoteDependencyWait();
}

}  // namespace kfemu
