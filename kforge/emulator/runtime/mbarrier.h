// mbarrier: a barrier in shared memory that counts arrivals, and the bytes of copies, in phases.
//
// By PTX's rules, data goes from one block to another only if the arrival and the wait both have
// .cluster scope. The default is .cta, with which CUTLASS's pipelines hand a stage back to another
// block for refilling. So that scope allows such reuse, and nothing else.
#pragma once

#include <optional>

#include "block.h"
#include "races.h"
#include "regions.h"

namespace kfemu {

class Mbarrier : public Obstacle {
 public:
  // Ends the run unless the current thread can be sure that one has been initialised there.
  static Mbarrier& At(uintptr_t address, const Site* site);
  // The same for an operation that those who wait learn of without learning of the thread.
  static Mbarrier& AtRelaxed(uintptr_t address, const Site* site);
  static void Initialise(uintptr_t address, uint32_t count, Site* site);
  void Invalidate();

  // Returns the phase, and in the high half the arrivals that it lacked. `flags` are FenceFlags.
  uint64_t Arrive(uint32_t count, bool drops, uint32_t flags, const Site* site);
  void ExpectBytes(int64_t bytes, const Site* site);
  // Counts a copy that the current thread has just made in the name of `agent()`. A bulk copy
  // releases only its own bytes; the others also what their thread did before.
  void Deliver(uint32_t bytes, bool releases);
  // Whether the last phase of this parity is over. If not, other threads first get their turn.
  bool Test(uint32_t parity, uint32_t flags, const Site* site);

  // Its copies are over for those who have waited for the phase that counted them.
  Actor agent() const { return agent_; }
  int rank() const { return rank_; }
  uint32_t phase() const { return phase_; }
  std::string Describe() const override;

 private:
  // Where the current thread releases to, with a scope that includes the barrier's block.
  Signal& SignalOfThread();
  void AdvanceIfComplete();
  std::string Name() const;

  const Region* region_ = nullptr;
  uint64_t offset_;
  char* storage_;
  int rank_;
  Actor agent_;
  Touch initialised_;
  uint32_t phase_, expected_, pending_;
  int64_t expected_bytes_, delivered_bytes_;
  Signal signal_;  // from its own block, and of its copies' bytes
  struct Remote {
    Signal wide, narrow;  // by the scope of the release
  };
  std::optional<Remote> remote_;  // once another block has told it anything
  Scoped completed_;
};

}  // namespace kfemu
