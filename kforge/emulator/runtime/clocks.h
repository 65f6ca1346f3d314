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
  uint64_t Of(Actor actor) const { return At(actor / kFirstAgent, actor); }
  uint64_t InSharedMemory(Actor actor) const {
    return std::max(Of(actor), At(kOnlyShared + actor / kFirstAgent, actor));
  }
  // What a fence with .sync_restrict passes on.
  Clocks ForSharedMemoryOnly() const;
  void Raise(Actor actor, uint64_t time);
  void Merge(const Clocks& other);
  bool Covers(const Clocks& other) const;

 private:
  static constexpr int kOnlyShared = 2, kKinds = 4;

  uint64_t At(int kind, Actor actor) const {
    return actor % kFirstAgent < times_[kind].size() ? times_[kind][actor % kFirstAgent] : 0;
  }

  // Of threads, and of agents; then the same for what holds only of shared memory.
  std::vector<uint64_t> times_[kKinds];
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

 private:
  Clocks clocks_;
  Knowledge merged_;
};

}  // namespace kfemu
