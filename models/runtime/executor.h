#pragma once

#include "models/runtime/device.h"
#include "models/runtime/entry_points.h"

namespace kf {

// Calls kernels, with temporaries and scratch memory from one arena.
//
// It starts in a dry run, which only measures how much memory the calls need.
class Executor final : public Step {
 public:
  // `refusal` says what it means if a kernel refuses a call in a dry run.
  Executor(Device& device, const char* refusal);
  Executor(const Executor&) = delete;
  ~Executor();

  bool dry() const { return context_.flags & KF_DRY_RUN; }

  // Starts another dry run. No temporary outlasts this.
  void measure();

  // Ends the dry run, with room for the most that it asked for.
  void allocate();

  // Frees every temporary, but for those in the arena's first `kept` bytes.
  void clear(int64_t kept = 0) { used_ = kept; }
  int64_t used() const { return used_; }

  Tensor temporary(DLDataType dtype, const int64_t* shape, int rank);
  Tensor temporary(DLDataType dtype, Shape shape) override {
    return temporary(dtype, shape.begin(), shape.size());
  }

  // If there is one, it is called before each kernel, and may throw.
  std::function<void()> watcher;

  // Set while other executors have the other threads.
  bool has_one_thread = false;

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
  struct Room {
    void* data = nullptr;
    int64_t bytes = 0;
  };

  void grow(Room& room, int64_t bytes);
  KfContext* start_call() override;
  void finish_call(int32_t status) override;

  Device& device_;
  const char* refusal_;
  ThreadGovernor& governor_;
  KfContext context_ = KF_CONTEXT_INIT;
  Room arena_, scratch_;
  int64_t most_used_;
  uint64_t most_scratch_;
};

}  // namespace kf
