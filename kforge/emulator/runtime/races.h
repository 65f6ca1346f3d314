// Finds reads of unset shared memory, and accesses to shared or global memory that race.
//
// A clock ticks at every barrier. Two accesses are ordered if one thread made both, or if a barrier
// that both threads passed lies between them. In global memory, the end of a launch orders them
// too, and so does a hand-off: a fence after the first, and an atomic read before the second.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "block.h"
#include "call.h"
#include "regions.h"

namespace kfemu {

struct Touch {
  uint64_t time : 48;
  uint64_t thread : 16;
  const Site* site;
};

struct Cell {
  Touch write;
  // One reader is enough: as each warp runs until it must wait, keeping the first of several
  // unordered readers leaves a witness for any later writer.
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
  [[gnu::always_inline]] Cells At(uint64_t offset, uint64_t size) {
    while ((offset | size) & ((uint64_t{1} << shift_) - 1)) Split();
    Cell* first = cells_.data() + (offset >> shift_);
    return {first, first + (size >> shift_)};
  }

  const Region& region;
  const bool is_global, has_cells;

 private:
  void Split();

  std::vector<Cell> cells_;
  int shift_;
};

class Races {
 public:
  void StartLaunch();
  void Fence();
  void StartBlock() { block_start_ = epoch_start_ = ++clock_; }
  // At a barrier or the end of a block: reports what was suspected since the last one.
  void EndEpoch();
  // Orders all that has happened before all that follows, for threads that synchronise by hand.
  void ForgetHistory() { epoch_start_ = ++clock_; }
  void Synchronise(const Warp& warp, Lanes group);

  void Record(Shadow& shadow, uint64_t offset, uint64_t size, const Site* site);

  // Ends the run if a race or an unset read has been seen. They wait for the end of their epoch,
  // since a later write turns an unset read into a race, and a divergent barrier explains both.
  void ReportSuspicion();

 private:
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
    bool earlier_wrote;
    char before[32];
  };

  struct Fences {
    uint64_t block_start, last;
  };

  bool OrderedInBlock(Touch earlier, const Thread& self) const;
  bool Ordered(const Shadow& shadow, Touch earlier, const Thread& self) const;
  bool HandedOff(Touch earlier) const;
  void Read(Shadow& shadow, uint64_t offset, uint64_t size, Touch now);
  void Write(Shadow& shadow, uint64_t offset, uint64_t size, Touch now);
  void Doubt(const DoubtfulWrite& write);
  void SettleDoubt();
  void SuspectUnset(const Shadow& shadow, uint64_t offset, Touch now);
  void SuspectRace(const Shadow& shadow, uint64_t offset, Touch earlier, bool earlier_wrote,
                   Touch later);

  uint64_t clock_, block_start_, epoch_start_, last_access_;
  uint64_t launch_start_, last_atomic_read_;
  std::vector<Fences>* fences_;  // of each block of this launch that made any
  DoubtfulWrite doubt_;
  Suspicion suspicion_;
  const std::string* message_;
  WarpClocks warps_[kMaxThreads / kWarpSize];
};

extern Races races;

}  // namespace kfemu
