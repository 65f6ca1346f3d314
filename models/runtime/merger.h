#pragma once

#include <vector>

#include "models/runtime/executor.h"

namespace kf {

// Whether it is for one row, of f32.
bool has_one_row(const SharedCall& call);
bool differ_only_in_rows(const SharedCall& a, const SharedCall& b);

// Makes one call of several that have a row each, if that changes no bit of their results.
//
// That rows are independent does not make it so: given more of them, a kernel may sum in another
// order, or go to tensor cores. So each kernel is first tried, for the types, shapes and scalars
// at hand.
class Merger {
 public:
  explicit Merger(Device& device) : device_(device), executor_(device, "") {}

  // Makes as many as it can of the calls, from the first on, and returns how many.
  int merge(const SharedCall* const* calls, int count) noexcept;

 private:
  using Rows = std::vector<std::vector<float>>;  // of each argument, on the host

  // What is known of the calls that are like this one.
  struct Trial {
    SharedCall::Entry entry;
    std::vector<Value> arguments;
    bool is_for_other_weights;  // of the same layout
    int most_rows = 1;
    bool more_fail = false;

    bool covers(const SharedCall& call) const;
  };

  // Null if the kernel has had too many.
  Trial* trial_of(const SharedCall& call);
  bool is_mostly_blank(const Tensor& weight);
  void extend(Trial& trial, const SharedCall& call, int rows);
  Rows run_in_groups(const SharedCall& call, Rows rows, int group);
  void stage(const SharedCall& call, int rows);
  void invoke(const SharedCall& call);
  void move_rows(const SharedCall* const* calls, int count, bool back);

  Device& device_;
  Executor executor_;
  std::vector<Trial> trials_;
  std::vector<Value> staged_;  // the arguments of the merged call
};

}  // namespace kf
