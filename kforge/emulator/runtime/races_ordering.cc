// Which accesses are ordered, and how barriers, fences and waits add to that.
#include <algorithm>
#include <cstring>

#include "races.h"

namespace kfemu {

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

// Whether the thread's clocks cover it, with this reach or a wider one.
bool Races::Reaches(Touch earlier, const Thread& self, Clocks::Reach reach) const {
  const Knowledge& own = lessons_->known[self.id];
  return uses_clocks_ && own && earlier.time < own->Of(earlier.actor, reach);
}

// Whether an arrival and a wait of a wider scope would have ordered it for the current thread.
[[gnu::noinline]] bool Races::LacksScope(Touch earlier) const {
  return earlier.time >= block_start_ && Reaches(earlier, *block.current, Clocks::kSharedReuse) &&
         !Reaches(earlier, *block.current, Clocks::kShared);
}

// A thread's write to another block may still be on its way when its arrival is there.
[[gnu::noinline]] bool Races::MayReuse(const Shadow& shadow, Touch write,
                                       const Thread& self) const {
  return !shadow.is_global && Reaches(write, self, Clocks::kSharedReuse) &&
         (IsAgent(write) || write.actor / block.stride == shadow.region.rank);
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
  if (flags & kAcquiring) Acquire(restricted(own.observed.For(flags)));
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

void Races::Learn(const Scoped& phase, uint32_t flags) {
  if (flags & kAcquiring) {
    Acquire(phase.For(flags));
    if (phase.For(flags) == phase.beyond) return;
  }
  Scoped& own = lessons_->relaxed.Own().observed;
  own.beyond = Join(own.beyond, phase.beyond);
  if (flags & kAcquiring) return;
  own.within = Join(own.within, phase.within);
  lessons_->observed[block.rank] = Join(lessons_->observed[block.rank], phase.beyond);
  lessons_->is_relaxed = true;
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
  const Knowledge own =
      Join(lessons_->known[block.current->id], lessons_->relaxed.Own().observed.beyond);
  for (int n = 0; own && n < block.thread_count; ++n) {
    if (own->Of(rank * block.stride + n, Clocks::kSharedReuse) > block_start_) return true;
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

KFEMU_EXPORT void kfemu_await_earlier_launch() {
  races.AwaitEarlierLaunch();
  NoteDependencyWait();
}

}  // namespace kfemu
