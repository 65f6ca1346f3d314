#pragma once

#include <ucontext.h>

#include <exception>
#include <functional>

#include "models/runtime/merger.h"

namespace kf {

// Runs the passes of several sequences side by side, on one thread.
//
// Each pass is the code that runs one sequence, on a stack of its own. It goes on until it comes
// to a call that may be shared, and waits there for the others. So passes may take different
// branches, and call any kernel.
class Lockstep final : Company {
 public:
  explicit Lockstep(Device& device) : merger_(device) {}
  Lockstep(const Lockstep&) = delete;
  ~Lockstep();

  // Calls pass(i), which uses steps[i], for up to kMostRows steps. If one throws, the others still
  // finish.
  void run(Step* const* steps, int count, const std::function<void(int)>& pass);

 private:
  struct Lane {
    ucontext_t context;
    void* stack = nullptr;
    const SharedCall* wanted = nullptr;
    bool finished = true;
  };

  void start(Lane& lane);
  static void enter();
  bool join(const SharedCall& call) override;
  void hand_over();
  void merge_wanted();

  Merger merger_;
  Lane lanes_[kMostRows];
  ucontext_t home_;
  int current_ = 0;
  const std::function<void(int)>* pass_ = nullptr;
  std::exception_ptr failure_;
};

}  // namespace kf
