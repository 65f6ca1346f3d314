#pragma once

#include "models/runtime/session.h"

namespace kf {

// Calls entry points on tensors of the host, whatever their sizes. Each call first runs dry, which
// checks it, and the arena grows if it must.
class Caller {
 public:
  // An argument from C, and what the entry point declares of it.
  struct Input {
    const char* name;
    DLDataType dtype;
    const char* dtype_name;
    int rank;
    const DLTensor* tensor;
  };
  using Argument = std::variant<Input, int64_t, double>;

  explicit Caller(Session& session);

  // The results are on the host, and last until the next call.
  const std::vector<Tensor>& call(const char* entry, std::initializer_list<Argument> arguments);

  // Only checks the call. The results have shapes, and no memory.
  const std::vector<Tensor>& measure(const char* entry, std::initializer_list<Argument> arguments);

 private:
  void run(const char* entry, std::initializer_list<Argument> arguments);
  Tensor send(const char* entry, const Input& input);
  void fetch_results();

  Session& session_;
  Executor executor_;
  EntryCall call_;
  std::vector<Tensor> results_;
  std::vector<std::vector<char>> copies_;  // one for each result
};

}  // namespace kf
