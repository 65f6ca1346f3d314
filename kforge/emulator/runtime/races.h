// Finds reads of unset shared memory, and accesses to shared or global memory that race.
//
// A clock ticks at every barrier. Two accesses are ordered if one thread made both, or if a barrier
// that both threads passed lies between them. In global memory, the end of a launch orders them
// too, and so does a hand-off: a fence after the first, and an atomic read before the second.
//
// Barriers for only some threads, and waits for copies, pass on vector clocks. A launch that has
// none of those pays nothing for them.
//
// races_ordering.cc knows what is ordered, races.cc checks each access against that, and
// races_reporting.cc words what it finds.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "block.h"
#include "call.h"
#include "clocks.h"
#include "regions.h"

namespace kfemu {

struct Touch {
  uint64_t time : 48;
  uint64_t actor : 16;
  const Site* site;
};

inline bool IsAgent(Touch touch) { return touch.actor >= kFirstAgent; }

struct Cell {
  Touch write;
  // One reader is enough: as each warp runs until it must wait, keeping the first of several
  // unordered readers leaves a witness for any later writer. That fails if warps can hand over
  // without each other, and then the Shadow keeps the others.
  Touch read;
};

// The last accesses to one variable or allocation. Cells are as wide as its narrowest access so
// far.
class Shadow {
 public:
  explicit Shadow(const Region& region)
      : region(region),
        is_global(region.space != Space::kShared),
        has_cells(region.size <= kLargestWatched) {
    if (has_cells) Reset();
  }

  // Adapts to the region's size.
  void Reset();

  struct Cells {
    Cell *first, *last;
    Cell* begin() const { return first; }
    Cell* end() const { return last; }
  };
  bool Fits(uint64_t offset, uint64_t size) const {
    return !((offset | size) & ((uint64_t{1} << shift_) - 1));
  }
  [[gnu::always_inline]] Cells At(uint64_t offset, uint64_t size) {
    while (!Fits(offset, size)) Split();
    Cell* first = cells_.data() + (offset >> shift_);
    return {first, first + (size >> shift_)};
  }

  // One reader for each further warp or agent that has read the cell since its last write.
  std::vector<Touch>& OtherReaders(const Cell& cell);
  bool has_other_readers() const { return !other_readers_.empty(); }

  const Region& region;
  const bool is_global, has_cells;

 private:
  void Split();

  std::vector<Cell> cells_;
  std::vector<std::vector<Touch>> other_readers_;
  int shift_;
};

// What a fence, an arrival or a wait does. retarget/tables.py has the same bits.
enum FenceFlag : uint32_t {
  kReleasing = 1,
  kAcquiring = 2,
  kBeyondBlock = 4,  // its scope
  kOfShared = 8,
  kOfGlobal = 16
};

// What can be acquired with the scope of a block, and with a wider one.
struct Scoped {
  Knowledge within, beyond;

  const Knowledge& For(uint32_t flags) const { return flags & kBeyondBlock ? beyond : within; }
};

class Races {
 public:
  void StartLaunch();
  // griddepcontrol.wait. One thread's serves its block.
  void AwaitEarlierLaunch() { finished_before_ = launch_start_; }
  // Gives relaxed arrivals after it, and relaxed waits before it, the effect of ordinary ones.
  void Fence(uint32_t flags);
  // Lets copies and wgmma use what the current thread knows to have been written.
  void FenceProxy(uint32_t flags);
  void StartBlock();
  // At a barrier or the end of a block: reports what was suspected since the last one.
  void EndEpoch();
  // Orders all that has happened before all that follows, for threads that synchronise by hand.
  void ForgetHistory() { epoch_start_ = ++clock_; }
  void Synchronise(const Warp& warp, Lanes group);

  // Tells a barrier all that the current thread, or a whole warp, has done and knows.
  void Release(Signal& signal);
  void Release(const Warp& warp, Signal& signal);
  void Acquire(const Knowledge& knowledge);
  void Acquire(const Warp& warp, const Knowledge& knowledge);
  // A relaxed arrival tells only that the thread has started, and what its fences have released.
  void ReleaseFenced(Signal& signal, bool beyond_block);
  // Tells only what its fences have released beyond its block.
  void PassOnFenced(Signal& signal) const {
    signal.Merge(lessons_->relaxed.Own().released[true].Snapshot());
  }
  // Tells what the current thread has learnt of others, and nothing that it did itself.
  void PassOn(Signal& signal) const { signal.Merge(lessons_->known[block.current->id]); }
  // A fence for one event, which `agent` stands for: it releases that and nothing else.
  void FenceOnly(Actor agent, uint64_t time);
  // A wait learns of a phase as far as its FenceFlags say. A later fence may acquire the rest.
  void Learn(const Scoped& phase, uint32_t flags);
  bool uses_clocks() const { return uses_clocks_; }

  // It lasts as long as the running cluster.
  Actor NewAgent();
  // A time that is later than every access so far, and no later than any to come.
  uint64_t Tick() { return ++clock_; }
  // The current thread learns that what `agent` did before `time` is over.
  void Await(Actor agent, uint64_t time);

  Touch Now(const Site* site) const {
    return agent_.id ? Touch{agent_.time, agent_.id, site} : Touch{clock_, block.current->id, site};
  }
  // Whether it is ordered before what the current thread does next.
  bool Precedes(Touch earlier) const { return OrderedInBlock(earlier, *block.current, false); }
  bool HasHeardFrom(int rank) const;
  // What any thread of the running block knows, or has observed.
  Knowledge KnownToBlock() const;
  static bool Covers(const Knowledge& knowledge, Touch touch) {
    const bool only_reads = touch.site && !(touch.site->flags & kWrite);
    const Clocks::Reach reach = only_reads ? Clocks::kSharedReads : Clocks::kShared;
    return knowledge && touch.time < knowledge->Of(touch.actor, reach);
  }

  void Record(Shadow& shadow, uint64_t offset, uint64_t size, const Site* site);
  // Does the same, with no call, for the commonest access: a read of shared memory that was written
  // before the last __syncthreads. Returns false for any other.
  bool RecordIfSettled(Shadow& shadow, uint64_t offset, uint64_t size, const Site* site);
  void FinishWrite(Shadow& shadow, uint64_t offset, const Site* site);

  // Ends the run if a race or an unset read has been seen. They wait for the end of their epoch,
  // since a later write turns an unset read into a race, and a divergent barrier explains both.
  void ReportSuspicion();

 private:
  friend class ActingFor;

  enum class Suspicion { kNone, kUnset, kRace };

  struct WarpClocks {
    uint64_t all;                         // when the whole warp last met
    uint64_t pair[kWarpSize][kWarpSize];  // what the first lane knows of the second
  };

  // A write that races unless it stores what was already there, as when all threads set a flag.
  struct DoubtfulWrite {
    const Shadow* shadow;
    uint64_t offset, size;
    Touch earlier, later;
    bool earlier_wrote, lacks_scope;
  };

  struct Fences {
    uint64_t block_start, last;
  };

  struct StandIn {
    Actor id;
    uint64_t time;
  };

  // What a thread's relaxed operations pass on, and have found.
  struct Relaxed {
    Signal released[2];  // within its block, and beyond
    Scoped observed;

    void Clear() { *this = {}; }
  };

  // What proxy fences have covered in one kind of memory: `signal`, and all before `epoch`.
  struct Proxied {
    Signal signal;
    uint64_t epoch;
  };

  struct Lessons {
    Knowledge known[kMaxLiveThreads];
    PerThread<Relaxed> relaxed;
    Knowledge observed[kMaxClusterSize];  // by any thread of each block
    Proxied proxied[2];                   // shared, and global
    // Of each block of this launch that made any fence, and any proxy fence for global memory.
    std::vector<Fences> fences, proxy_fences;
    uint64_t proxied_hand_off;  // when such a proxy fence last followed an atomic read
    bool is_relaxed;            // whether the running cluster has used such an arrival or wait
    Actor agent_count;
    // The last of each agent's times to be awaited, which many threads await in turn.
    std::vector<Knowledge> awaited;
  };

  void Tell(Signal& signal);
  void Share(const Warp& warp, Lanes group);
  void NoteFence(std::vector<Fences>& fences);
  static bool HasFenceAfter(const std::vector<Fences>& fences, Touch earlier);
  bool IsProxied(const Shadow& shadow, Touch write) const;
  bool Knows(const Thread& self, Touch earlier, bool is_global) const;
  bool OrderedByBarriers(Touch earlier, const Thread& self) const;
  bool OrderedInBlock(Touch earlier, const Thread& self, bool is_global) const;
  bool Ordered(const Shadow& shadow, Touch earlier, const Thread& self) const;
  bool HandedOff(Touch earlier) const;
  bool Reaches(Touch earlier, const Thread& self, Clocks::Reach reach) const;
  bool LacksScope(Touch earlier) const;
  bool MayReuse(const Shadow& shadow, Touch write, const Thread& self) const;
  bool MayBeSpare(const Shadow& shadow, Touch load, Touch store) const;
  bool ExcuseRepeat(const Shadow& shadow, const Cell& cell, Touch now);
  void Read(Shadow& shadow, uint64_t offset, uint64_t size, Touch now);
  void Write(Shadow& shadow, uint64_t offset, uint64_t size, Touch now);
  void KeepOtherReader(Shadow& shadow, Cell& cell, Touch now);
  void CheckOtherReaders(Shadow& shadow, uint64_t offset, uint64_t size, Touch now);
  void CheckProxy(Shadow& shadow, uint64_t offset, uint64_t size, Touch now);
  void Doubt(const DoubtfulWrite& write);
  void SettleDoubt();
  void SuspectUnset(const Shadow& shadow, uint64_t offset, Touch now);
  void SuspectUnfenced(const Shadow& shadow, uint64_t offset, Touch write, Touch now);
  void SuspectRace(const Shadow& shadow, uint64_t offset, Touch earlier, bool earlier_wrote,
                   Touch later, const Thread& by, bool lacks_scope);

  uint64_t clock_, block_start_, epoch_start_, last_access_;
  uint64_t launch_start_, last_atomic_read_;
  // Earlier launches are over up to these times: at the start of any block, and for this one now.
  uint64_t overlap_start_, finished_before_;
  Lessons* lessons_;
  bool uses_clocks_;
  StandIn agent_;  // in whose name accesses are made, or zeros
  DoubtfulWrite doubt_;
  const Thread* doubter_;
  std::string* before_doubt_;  // what was there
  Suspicion suspicion_;
  const std::string* message_;
  WarpClocks warps_[kMaxLiveThreads / kWarpSize];
};

extern Races races;

// While it lives, the current thread's accesses are checked as its own, but remembered as the
// agent's, at `time`. The thread must not wait meanwhile.
class ActingFor {
 public:
  explicit ActingFor(Actor agent, uint64_t time = races.clock_)
      : outer_(std::exchange(races.agent_, {agent, time})) {}
  ~ActingFor() { races.agent_ = outer_; }

 private:
  Races::StandIn outer_;
};

}  // namespace kfemu
