#pragma once

#include "models/runtime/executor.h"
#include "models/runtime/loader.h"

namespace kf {

// A model with its weights and state on a device. Once it is planned, nothing allocates.
class Session {
 public:
  using Arguments = std::initializer_list<EntryCall::Value>;

  Session(const std::string& path, const LoadOptions& options);

  // Runs `calls` dry, and allocates an arena for the most that they need. This comes first.
  void plan(const std::function<void()>& calls);

  // Calls an entry point, inside an Executor::Running. Its tensors are the device's, such as the
  // executor's temporaries. The list of results lasts until the next call.
  const std::vector<Tensor>& call(const char* entry, Arguments arguments);

  // Says that this call is likely to come, with the arena as it is now. A device that can record it
  // does so while it is still busy, and then runs it as one launch.
  void anticipate(const char* entry, Arguments arguments);

  // For a caller with an arena of its own. It prepares the weights once, in place of plan().
  void prepare_weights();
  void run(Step& step, EntryCall& call);

  Device& device() const { return *device_; }
  Executor& executor() { return executor_; }
  const Checkpoint& checkpoint() const { return checkpoint_; }
  int64_t context() const { return context_; }
  bool has_state() const { return has_state_; }

 private:
  std::unique_ptr<Device> device_;
  Checkpoint checkpoint_;
  Executor executor_;
  std::unique_ptr<EntryPoints> entry_points_;
  int64_t context_;
  bool has_state_, uses_files_;
  EntryCall call_, recorded_;
  // The arena's used bytes around the recorded call. With none recorded, the first is -1.
  int64_t used_before_ = -1, used_after_ = 0;
};

}  // namespace kf
