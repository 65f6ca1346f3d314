// Passes change stacks by _longjmp(), as swapcontext() makes a system call. The fortified one would
// refuse to leave its stack.
#undef _FORTIFY_SOURCE

#include "models/runtime/lockstep.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <new>
#include <utility>

namespace kf {
namespace {

// As much as a thread usually has. Only what is touched costs memory.
constexpr size_t kStack = 8 << 20, kGuard = 1 << 20;

thread_local Company* starting;  // makecontext() cannot pass a pointer.

}  // namespace

void Lockstep::run(Executor* const* executors, int count, const std::function<void(int)>& pass) {
  Lane* const end = lanes_ + count;
  for (int i = 0; i < count; i++) lanes_[i].start(pass, i);
  for (int i = 0; i < count; i++) executors[i]->company = &lanes_[i];
  // A pass that shares nothing ends here, and its kernels have had all the threads.
  for (int i = 0; i < count; i++) lanes_[i].resume();
  while (std::any_of(lanes_, end, [](const Lane& lane) { return !lane.finished; })) {
    merge_wanted(count);
    // What lies between shared calls is mostly small, so a thread for each pass beats a team. Often
    // it is nothing at all, so a pass leaves this thread only once it comes to a kernel.
    const int threads = device_.governor().threads();
    const bool is_spread = threads > 1 && count >= threads;
    for (int i = 0; i < count; i++) {
      executors[i]->has_one_thread = is_spread;
      lanes_[i].resume(is_spread);
    }
    if (std::none_of(lanes_, end, [](const Lane& lane) { return lane.awaits_thread; })) continue;
    device_.spread(count, threads, [this](int i) {
      if (lanes_[i].awaits_thread) lanes_[i].resume();
    });
  }
  for (int i = 0; i < count; i++) {
    executors[i]->company = nullptr;
    executors[i]->has_one_thread = false;
  }
  for (Lane* lane = lanes_; lane < end; lane++) {
    if (lane->failure) std::rethrow_exception(lane->failure);
  }
}

// A lane that still wants its call afterwards makes it alone.
void Lockstep::merge_wanted(int count) {
  for (Lane* first = lanes_; first < lanes_ + count; first++) {
    if (!first->wanted) continue;
    Lane* group[kMostRows];
    const SharedCall* calls[kMostRows];
    int size = 0;
    for (Lane* lane = first; lane < lanes_ + count; lane++) {
      if (!lane->wanted || !differ_only_in_rows(*first->wanted, *lane->wanted)) continue;
      group[size] = lane;
      calls[size++] = lane->wanted;
    }
    const int merged = merger_.merge(calls, size);
    for (int i = 0; i < merged; i++) group[i]->wanted = nullptr;
  }
}

Lockstep::Lane::~Lane() {
  if (stack_) munmap(stack_, kGuard + kStack);
}

void Lockstep::Lane::start(const std::function<void(int)>& pass, int number) {
  if (!stack_) {
    void* stack = mmap(nullptr, kGuard + kStack, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) throw std::bad_alloc();
    mprotect(stack_ = stack, kGuard, PROT_NONE);
  }
  pass_ = &pass, number_ = number, started_ = finished = false, failure = nullptr;
}

void Lockstep::Lane::resume(bool until_kernel) {
  if (finished) return;
  stops_at_kernel_ = until_kernel, awaits_thread = false;
  if (_setjmp(caller_)) return;
  if (std::exchange(started_, true)) _longjmp(own_, 1);
  ucontext_t first;
  getcontext(&first);
  first.uc_stack = {static_cast<char*>(stack_) + kGuard, 0, kStack};
  first.uc_link = nullptr;
  makecontext(&first, enter, 0);
  starting = this;
  setcontext(&first);
}

void Lockstep::Lane::enter() {
  Lane& lane = static_cast<Lane&>(*starting);
  try {
    (*lane.pass_)(lane.number_);
  } catch (...) {
    lane.failure = std::current_exception();
  }
  lane.finished = true;
  _longjmp(lane.caller_, 1);
}

bool Lockstep::Lane::join(const SharedCall& call) {
  if (!has_one_row(call)) return false;
  wanted = &call;
  pause();
  return !std::exchange(wanted, nullptr);
}

void Lockstep::Lane::await_thread() {
  if ((awaits_thread = stops_at_kernel_)) pause();
}

void Lockstep::Lane::pause() {
  if (!_setjmp(own_)) _longjmp(caller_, 1);
}

}  // namespace kf
