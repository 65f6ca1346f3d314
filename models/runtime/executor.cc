#include "models/runtime/executor.h"

#include <cmath>
#include <utility>

#include "models/runtime/error.h"

namespace kf {

// Entry points refuse tensors that overlap, so a dry run's lie where no real memory can.
constexpr uintptr_t kNowhere = uintptr_t{1} << 60;

Executor::Executor(Device& device, const char* refusal)
    : device_(device), refusal_(refusal), governor_(device.governor()) {
  context_.stream = device.stream();
  measure();
}

Executor::~Executor() {
  for (const Room& room : {arena_, scratch_}) {
    if (room.data) device_.release(room.data);
  }
}

void Executor::measure() {
  context_.flags = KF_DRY_RUN;
  most_used_ = most_scratch_ = KF_SCRATCH_ALIGNMENT;
  clear();
}

void Executor::grow(Room& room, int64_t bytes) {
  if (bytes <= room.bytes) return;
  if (room.data) device_.release(std::exchange(room, {}).data);
  room = {device_.allocate(bytes), bytes};
}

void Executor::allocate() {
  grow(arena_, most_used_);
  grow(scratch_, most_scratch_);
  context_.scratch = scratch_.data;
  context_.scratch_bytes = scratch_.bytes;
  context_.flags = 0;
  clear();
}

Tensor Executor::temporary(DLDataType dtype, const int64_t* shape, int rank) {
  double bytes = dtype.bits / 8.0;  // An integer could overflow.
  for (int axis = 0; axis < rank; axis++) bytes *= shape[axis] < 0 ? INFINITY : shape[axis];
  if (!(used_ + bytes < 0x1p48)) {
    fail("the model cannot make a tensor of shape %s", describe({shape, shape + rank}).c_str());
  }
  const uintptr_t arena = dry() ? kNowhere : reinterpret_cast<uintptr_t>(arena_.data);
  const Tensor tensor(reinterpret_cast<void*>(arena + used_), device_.id(), dtype, shape, rank);
  used_ +=
      (tensor.bytes() + KF_SCRATCH_ALIGNMENT - 1) / KF_SCRATCH_ALIGNMENT * KF_SCRATCH_ALIGNMENT;
  most_used_ = std::max(most_used_, used_);
  if (!dry() && used_ > arena_.bytes) {
    fail("the model needs more temporary memory than it did in its dry run");
  }
  return tensor;
}

KfContext* Executor::start_call() {
  if (watcher) watcher();
  if (company) company->await_thread();
  context_.threads = dry() ? device_.threads() : has_one_thread ? 1 : governor_.threads();
  return &context_;
}

void Executor::finish_call(int32_t status) {
  if (status != KF_OK) {
    fail("%s: %s", dry() ? refusal_ : "a kernel failed", context_.error);
  }
  if (context_.scratch_needed > most_scratch_) most_scratch_ = context_.scratch_needed;
}

}  // namespace kf
