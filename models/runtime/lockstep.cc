#include "models/runtime/lockstep.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>
#include <utility>

namespace kf {
namespace {

// As much as a thread usually has. Only what is touched costs memory.
constexpr size_t kStack = 8 << 20, kGuard = 1 << 20;

thread_local Lockstep* running;  // makecontext() cannot pass a pointer.

}  // namespace

Lockstep::~Lockstep() {
  for (Lane& lane : lanes_) {
    if (lane.stack) munmap(lane.stack, kGuard + kStack);
  }
}

void Lockstep::run(Step* const* steps, int count, const std::function<void(int)>& pass) {
  for (int i = 0; i < count; i++) start(lanes_[i]);
  for (int i = 0; i < count; i++) lanes_[i].finished = false, steps[i]->company = this;
  running = this;
  pass_ = &pass;
  while (std::any_of(lanes_, lanes_ + count, [](const Lane& lane) { return !lane.finished; })) {
    current_ = -1;
    hand_over();
    merge_wanted();
  }
  for (int i = 0; i < count; i++) steps[i]->company = nullptr;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Lockstep::start(Lane& lane) {
  if (!lane.stack) {
    void* stack = mmap(nullptr, kGuard + kStack, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) throw std::bad_alloc();
    mprotect(lane.stack = stack, kGuard, PROT_NONE);
  }
  getcontext(&lane.context);
  lane.context.uc_stack = {static_cast<char*>(lane.stack) + kGuard, 0, kStack};
  lane.context.uc_link = nullptr;
  makecontext(&lane.context, enter, 0);
}

void Lockstep::enter() {
  Lockstep& self = *running;
  try {
    (*self.pass_)(self.current_);
  } catch (...) {
    self.failure_ = std::current_exception();
  }
  self.lanes_[self.current_].finished = true;
  self.hand_over();  // for good
}

bool Lockstep::join(const SharedCall& call) {
  if (!has_one_row(call)) return false;
  Lane& lane = lanes_[current_];
  lane.wanted = &call;
  hand_over();
  return !std::exchange(lane.wanted, nullptr);
}

// To the next lane that has not finished, and from the last one back to run().
void Lockstep::hand_over() {
  ucontext_t* from = current_ < 0 ? &home_ : &lanes_[current_].context;
  do current_++;
  while (current_ < kMostRows && lanes_[current_].finished);
  swapcontext(from, current_ < kMostRows ? &lanes_[current_].context : &home_);
}

// A lane that still wants its call afterwards makes it alone.
void Lockstep::merge_wanted() {
  for (int first = 0; first < kMostRows; first++) {
    if (!lanes_[first].wanted) continue;
    Lane* group[kMostRows];
    const SharedCall* calls[kMostRows];
    int count = 0;
    for (Lane* lane = lanes_ + first; lane < lanes_ + kMostRows; lane++) {
      if (!lane->wanted || !differ_only_in_rows(*lanes_[first].wanted, *lane->wanted)) continue;
      group[count] = lane;
      calls[count++] = lane->wanted;
    }
    const int merged = merger_.merge(calls, count);
    for (int i = 0; i < merged; i++) group[i]->wanted = nullptr;
  }
}

}  // namespace kf
