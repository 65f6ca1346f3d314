#include "models/runtime/session.h"

#include <utility>

#include "models/runtime/error.h"

namespace kf {

Session::Shared::Shared(const std::string& path, const LoadOptions& options)
    : device(open_device(options.cpu_threads, options.cuda_device)),
      checkpoint(path),
      loader(checkpoint, *device, options) {}

Session::Session(std::shared_ptr<Shared> shared)
    : shared_(std::move(shared)),
      executor_(device(), "this checkpoint does not suit the kernels") {}

Session::Session(const std::string& path, const LoadOptions& options)
    : Session(std::make_shared<Shared>(path, options)) {
  load(options.context);
  shared_->loader.require_all_known();
  shared_->checkpoint.require_all_taken();
}

Session::Session(const Session& other, int64_t context) : Session(other.shared_) { load(context); }

Session::~Session() {
  if (shared_->recorder == this) shared_->recorder = nullptr;
  for (void* data : state_) device().release(data);
}

void Session::load(int64_t context) {
  const Device::Current current(device());
  shared_->loader.start(context, state_);
  entry_points_.reset(load_entry_points(shared_->loader));
  context_ = shared_->loader.context_length();
  longest_context_ = shared_->loader.longest_context();
}

void Session::plan(const std::function<void()>& calls) {
  const Device::Current current(device());
  calls();
  executor_.allocate();
  prepare_weights();
}

void Session::prepare_weights() {
  if (std::exchange(shared_->prepared, true) || !shared_->loader.uses_files()) return;
  for (const MappedFile& file : checkpoint().files()) device().prepare(file);
}

void Session::run(Step& step, EntryCall& call) {
  if (entry_points_->run(step, call)) return;
  fail("the model has no entry point %s with %zu argument(s)", quoted(call.name).c_str(),
       call.arguments.size());
}

const std::vector<Tensor>& Session::call(const char* entry, Arguments arguments) {
  call_.name = entry;
  call_.arguments = arguments;
  if (shared_->recorder == this && !executor_.company && executor_.used() == used_before_ &&
      call_.name == recorded_.name && call_.arguments == recorded_.arguments) {
    device().replay();
    executor_.clear(used_after_);
    return call_.results = recorded_.results;
  }
  run(executor_, call_);
  if (executor_.dry()) recorded_ = call_;  // Both then have room for any call that was planned.
  return call_.results;
}

void Session::anticipate(const char* entry, Arguments arguments) {
  used_before_ = executor_.used();
  recorded_.name = entry;
  recorded_.arguments = arguments;
  shared_->recorder = device().record([this] { run(executor_, recorded_); }) ? this : nullptr;
  used_after_ = executor_.used();
  executor_.clear(used_before_);
}

void Session::together(Session* const* sessions, int count, const std::function<void(int)>& pass) {
  Executor* executors[kMostRows];
  for (int i = 0; i < count; i++) executors[i] = &sessions[i]->executor_;
  const Executor::Running running(sessions[0]->executor_);
  sessions[0]->shared_->lockstep.run(executors, count, pass);
}

}  // namespace kf
