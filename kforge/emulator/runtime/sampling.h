// Keeps a very large call affordable, by running only some blocks of its launch: the first, the
// last and a few between. Those still have their real indices, so they overflow as they would.
#pragma once

#include <cstdint>
#include <vector>

#include "regions.h"

namespace kfemu {

class Sampler {
 public:
  // As kforge/checking/emulator.py reads them.
  enum class Extent : int { kWhole, kSampled, kUnknown };
  struct Range {
    uint64_t begin, end;
  };

  // A step is about one access. No call takes more than `most_steps`.
  void Begin(int64_t steps, int64_t most_steps);
  void End();

  // Calls `run` with the number of each chosen block. That returns false if it ran out of steps.
  template <class Run>
  void Choose(uint64_t blocks, Run run);

  // Whether to do a copy or a fill. Nothing may follow work that was left undone.
  bool Affords(uint64_t bytes);

  void NoteWrite(uintptr_t address, uint64_t size, bool atomic);

  Extent extent() const { return extent_; }
  // What the sampled blocks wrote, and no other block would change.
  const std::vector<Range>& written() const { return written_; }

 private:
  static constexpr int kSamples = 16;
  static constexpr size_t kMostRanges = 1 << 20;

  bool Continues();

  int64_t steps_ = INT64_MAX;
  Extent extent_ = Extent::kWhole;
  bool accumulates_ = false;
  size_t settled_ = 0;  // the ranges of blocks that have ended
  std::vector<Range> written_;
};

extern Sampler& sampler;

}  // namespace kfemu
