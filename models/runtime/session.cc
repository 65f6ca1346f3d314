#include "models/runtime/session.h"

#include "models/runtime/error.h"

namespace kf {

Session::Session(const std::string& path, const LoadOptions& options)
    : device_(open_device(options.cpu_threads, options.cuda_device)),
      checkpoint_(path),
      executor_(*device_, "this checkpoint does not suit the kernels") {
  const Device::Current current(*device_);
  CheckpointLoader loader(checkpoint_, *device_, options);
  entry_points_.reset(load_entry_points(loader));
  context_ = loader.context_length();
  has_state_ = loader.has_state();
  uses_files_ = loader.uses_files();
  loader.require_all_known();
  checkpoint_.require_all_taken();
}

void Session::plan(const std::function<void()>& calls) {
  const Device::Current current(*device_);
  calls();
  executor_.allocate();
  prepare_weights();
}

void Session::prepare_weights() {
  if (!uses_files_) return;
  for (const MappedFile& file : checkpoint_.files()) device_->prepare(file);
}

void Session::run(Step& step, EntryCall& call) {
  if (entry_points_->run(step, call)) return;
  fail("the model has no entry point %s with %zu argument(s)", quoted(call.name).c_str(),
       call.arguments.size());
}

const std::vector<Tensor>& Session::call(const char* entry, Arguments arguments) {
  call_.name = entry;
  call_.arguments = arguments;
  if (executor_.used() == used_before_ && call_.name == recorded_.name &&
      call_.arguments == recorded_.arguments) {
    device_->replay();
    executor_.clear(used_after_);
    return call_.results = recorded_.results;
  }
  run(executor_, call_);
  if (executor_.dry()) recorded_ = call_;  // Both then have room for any call that was planned.
  return call_.results;
}

void Session::anticipate(const char* entry, Arguments arguments) {
  const int64_t used = executor_.used();
  recorded_.name = entry;
  recorded_.arguments = arguments;
  used_before_ = device_->record([this] { run(executor_, recorded_); }) ? used : -1;
  used_after_ = executor_.used();
  executor_.clear(used);
}

}  // namespace kf
