#pragma once

#include <setjmp.h>

#include <exception>
#include <functional>

#include "models/runtime/merger.h"

namespace kf {

// Runs the passes of several sequences side by side.
//
// Each pass is the code that runs one sequence, on a stack of its own. It goes on until it comes
// to a call that may be shared, and waits there for the others. So passes may take different
// branches, and call any kernel.
class Lockstep {
 public:
  explicit Lockstep(Device& device) : device_(device), merger_(device) {}

  // Calls pass(i), which uses executors[i], for up to kMostRows. If one throws, the others still
  // finish.
  void run(Executor* const* executors, int count, const std::function<void(int)>& pass);

 private:
  // One pass.
  class Lane final : public Company {
   public:
    Lane() = default;
    Lane(const Lane&) = delete;
    ~Lane();

    void start(const std::function<void(int)>& pass, int number);

    // Returns once the pass has finished, or wants a call, or with `until_kernel` awaits a thread.
    void resume(bool until_kernel = false);

    const SharedCall* wanted = nullptr;
    bool finished = true, awaits_thread = false;
    std::exception_ptr failure;

   private:
    static void enter();
    bool join(const SharedCall& call) override;
    void await_thread() override;
    void pause();

    jmp_buf own_, caller_;
    bool started_, stops_at_kernel_;
    void* stack_ = nullptr;
    const std::function<void(int)>* pass_;
    int number_;
  };

  void merge_wanted(int count);

  Device& device_;
  Merger merger_;
  Lane lanes_[kMostRows];
};

}  // namespace kf
