#include "sampling.h"

#include "block.h"

namespace kfemu {

Sampler& sampler = *new Sampler;

void Sampler::Begin(int64_t steps, int64_t most_steps) {
  steps_ = steps, block.steps_left = most_steps;
  extent_ = Extent::kWhole;
}

void Sampler::End() { steps_ = block.steps_left = INT64_MAX; }

bool Sampler::Continues() {
  if (steps_ == INT64_MAX || extent_ == Extent::kWhole) return true;
  extent_ = Extent::kUnknown;
  return false;
}

bool Sampler::Affords(uint64_t bytes) {
  if (!Continues()) return false;
  if ((block.steps_left -= bytes / 64) < 0) extent_ = Extent::kUnknown;
  return block.steps_left >= 0;
}

void Sampler::NoteWrite(uintptr_t address, uint64_t size, bool atomic) {
  accumulates_ |= atomic;
  if (written_.size() > settled_ && written_.back().end == address) {
    written_.back().end += size;
  } else if (written_.size() < kMostRanges) {
    written_.push_back({address, address + size});
  }
}

template <class Run>
void Sampler::Choose(uint64_t blocks, Run run) {
  if (!Continues()) return;
  written_.clear();
  settled_ = accumulates_ = 0;
  const int64_t at_start = block.steps_left;
  auto spent = [&] { return double(at_start - block.steps_left); };
  auto completes = [&](uint64_t number) {
    const bool ended = run(number);
    written_.resize(ended ? written_.size() : settled_);
    settled_ = written_.size();
    return ended;
  };

  uint64_t done = 0;
  bool goes_on = true;
  while (goes_on && done < blocks &&
         (!done || blocks - done <= 2 || spent() / done * blocks <= steps_)) {
    goes_on = completes(done++);
  }
  if (goes_on && done == blocks) return;

  // From the last block down, with odd gaps, so that the samples differ in every axis of the grid.
  const uint64_t gap = (blocks - done) / kSamples * 1.03 + 1;
  for (uint64_t back = 0; goes_on && back < blocks - done; back += gap | 1) {
    goes_on = completes(blocks - 1 - back) && spent() < steps_;
  }
  extent_ = accumulates_ || written_.empty() ? Extent::kUnknown : Extent::kSampled;
}

// How much of the last call ran, and the ranges of its tensors that are final if it was sampled.
KFEMU_EXPORT Sampler::Extent kfemu_extent(const Sampler::Range** ranges, uint64_t* count) {
  *ranges = sampler.written().data(), *count = sampler.written().size();
  return sampler.extent();
}

}  // namespace kfemu
