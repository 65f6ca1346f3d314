#pragma once

#include "models/runtime/device.h"
#include "models/runtime/entry_points.h"
#include "models/runtime/threads.h"

namespace kf {

// Calls kernels, with temporaries and scratch memory from one arena.
//
// It starts in a dry run, which only measures how much memory the calls need.
class Executor final : public Step {
 public:
  explicit Executor(Device& device);

  bool dry() const { return context_.flags & KF_DRY_RUN; }

  // Ends the dry run, and allocates the most that it asked for.
  void allocate();

  // Frees every temporary, but for those in the arena's first `kept` bytes.
  void clear(int64_t kept = 0) { used_ = kept; }
  int64_t used() const { return used_; }

  Tensor temporary(DLDataType dtype, Shape shape) override;

  // Stands around any use of the device.
  class Running {
   public:
    explicit Running(Executor& executor) : executor_(executor), current_(executor.device_) {
      executor.governor_.resume();
    }
    Running(const Running&) = delete;
    ~Running() { executor_.governor_.pause(); }

   private:
    Executor& executor_;
    Device::Current current_;
  };

 private:
  KfContext* start_call() override;
  void finish_call(int32_t status) override;

  Device& device_;
  ThreadGovernor governor_;
  KfContext context_ = KF_CONTEXT_INIT;
  uintptr_t arena_;
  int64_t arena_bytes_ = 0;
  uint64_t most_scratch_ = KF_SCRATCH_ALIGNMENT;
};

}  // namespace kf
