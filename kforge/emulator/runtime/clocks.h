// Vector clocks, for threads that synchronise in groups smaller or larger than a block.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

namespace kfemu {

// Who accesses memory: a thread, by its id, or an agent, which works for threads in the background.
using Actor = uint16_t;
constexpr Actor kFirstAgent = 0x8000;
// An agent whose work nobody ever learns of.
constexpr Actor kUnawaited = 0xFFFF;

// For each actor, the time before which all that it did is known to be over.
class Clocks {
 public:
  // Which accesses a time speaks for. Each includes the next. With kSharedReuse, a write to shared
  // memory may be overwritten, but not read.
  enum Reach { kAll, kShared, kSharedReuse, kSharedReads, kReaches };

  // For an access of the narrowest kind `reach`.
  uint64_t Of(Actor actor, Reach reach = kAll) const {
    uint64_t time = 0;
    for (int each = kAll; each <= reach; ++each) {
      const std::vector<uint64_t>& times = times_[2 * each + actor / kFirstAgent];
      if (actor % kFirstAgent < times.size()) time = std::max(time, times[actor % kFirstAgent]);
    }
    return time;
  }
  Clocks Narrowed(Reach reach) const;
  void Raise(Actor actor, uint64_t time);
  void Merge(const Clocks& other);
  bool Covers(const Clocks& other) const;

 private:
  static constexpr int kKinds = 2 * kReaches;

  std::vector<uint64_t> times_[kKinds];  // for each reach: of threads, and of agents
};

// Threads that passed the same barriers share one, so a barrier costs a merge and not one a thread.
// Null knows nothing.
using Knowledge = std::shared_ptr<const Clocks>;

// What either knows.
Knowledge Join(const Knowledge& a, const Knowledge& b);

// What has been told to a barrier.
class Signal {
 public:
  void Raise(Actor actor, uint64_t time) { clocks_.Raise(actor, time); }
  void Merge(const Knowledge& knowledge) {
    if (knowledge && knowledge != merged_) clocks_.Merge(*(merged_ = knowledge));
  }
  const Clocks& clocks() const { return clocks_; }
  Knowledge Snapshot() const { return std::make_shared<Clocks>(clocks_); }
  Knowledge Snapshot(Clocks::Reach reach) const {
    return std::make_shared<Clocks>(clocks_.Narrowed(reach));
  }

 private:
  Clocks clocks_;
  Knowledge merged_;
};

}  // namespace kfemu
