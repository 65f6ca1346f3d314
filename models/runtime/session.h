#pragma once

#include "models/runtime/executor.h"
#include "models/runtime/loader.h"
#include "models/runtime/lockstep.h"

namespace kf {

// A model with its weights and state on a device. Once it is planned, nothing allocates.
class Session {
 public:
  using Arguments = std::initializer_list<EntryCall::Value>;

  Session(const std::string& path, const LoadOptions& options);

  // With the same weights, and state of its own. Either may outlast the other.
  Session(const Session& other, int64_t context);
  ~Session();

  // Runs `calls` dry, and allocates an arena for the most that they need. This comes first.
  void plan(const std::function<void()>& calls);

  // Calls an entry point, inside an Executor::Running. Its tensors are the device's, such as the
  // executor's temporaries. The list of results lasts until the next call.
  const std::vector<Tensor>& call(const char* entry, Arguments arguments);

  // Says that this call is likely to come, with the arena as it is now. A device that can record it
  // does so while it is still busy, and then runs it as one launch.
  void anticipate(const char* entry, Arguments arguments);

  // Calls pass(i) for each of up to kMostRows sessions that share their weights. The entry points
  // that those call read each matrix once for all.
  static void together(Session* const* sessions, int count, const std::function<void(int)>& pass);
  bool shares_weights(const Session& other) const { return shared_ == other.shared_; }

  // For a caller with an arena of its own. It prepares the weights once, in place of plan().
  void prepare_weights();
  void run(Step& step, EntryCall& call);

  Device& device() const { return *shared_->device; }
  Executor& executor() { return executor_; }
  const Checkpoint& checkpoint() const { return shared_->checkpoint; }
  int64_t context() const { return context_; }
  int64_t longest_context() const { return longest_context_; }
  bool has_state() const { return !state_.empty(); }

 private:
  struct Shared {
    Shared(const std::string& path, const LoadOptions& options);

    std::unique_ptr<Device> device;
    Checkpoint checkpoint;
    CheckpointLoader loader;
    Lockstep lockstep{*device};
    bool prepared = false;
    const Session* recorder = nullptr;  // whose call the device has recorded
  };

  explicit Session(std::shared_ptr<Shared> shared);
  void load(int64_t context);

  std::shared_ptr<Shared> shared_;
  Executor executor_;
  std::vector<void*> state_;
  std::unique_ptr<EntryPoints> entry_points_;
  int64_t context_ = 0, longest_context_ = 0;
  EntryCall call_, recorded_;
  int64_t used_before_ = 0, used_after_ = 0;  // the arena's bytes, around the recorded call
};

}  // namespace kf
