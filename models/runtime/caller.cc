#include "models/runtime/caller.h"

#include "models/runtime/error.h"

namespace kf {
namespace {

// What is wrong with an argument, or nothing.
std::string problem(const Caller::Input& input) {
  const DLTensor* tensor = input.tensor;
  if (!tensor || !tensor->data || (tensor->ndim > 0 && !tensor->shape)) return "is NULL";
  if (tensor->device.device_type != kDLCPU) return "must be in the host's memory";
  if (!(tensor->dtype == input.dtype)) return std::string("must be ") + input.dtype_name;
  if (tensor->ndim != input.rank) {
    return "must have rank " + std::to_string(input.rank) + ", not " + std::to_string(tensor->ndim);
  }
  uint64_t stride = 1;
  for (int axis = input.rank - 1; axis >= 0; stride *= tensor->shape[axis--]) {
    if (tensor->shape[axis] < 1) return "must not be empty";
    const bool matters = tensor->strides && tensor->shape[axis] > 1;
    if (matters && uint64_t(tensor->strides[axis]) != stride) return "must be contiguous";
  }
  return "";
}

}  // namespace

Caller::Caller(Session& session)
    : session_(session), executor_(session.device(), "a kernel refuses this call") {}

const std::vector<Tensor>& Caller::call(const char* entry,
                                        std::initializer_list<Argument> arguments) {
  const Executor::Running running(executor_);
  measure(entry, arguments);
  executor_.allocate();
  run(entry, arguments);
  fetch_results();
  return results_;
}

const std::vector<Tensor>& Caller::measure(const char* entry,
                                           std::initializer_list<Argument> arguments) {
  executor_.measure();
  run(entry, arguments);
  return call_.results;
}

void Caller::run(const char* entry, std::initializer_list<Argument> arguments) {
  call_.name = entry;
  call_.arguments.clear();
  for (const Argument& argument : arguments) {
    if (const Input* input = std::get_if<Input>(&argument)) {
      call_.arguments.push_back(send(entry, *input));
    } else if (const int64_t* integer = std::get_if<int64_t>(&argument)) {
      call_.arguments.push_back(*integer);
    } else {
      call_.arguments.push_back(std::get<double>(argument));
    }
  }
  session_.run(executor_, call_);
}

Tensor Caller::send(const char* entry, const Input& input) {
  if (const std::string what = problem(input); !what.empty()) {
    fail("%s: %s %s", entry, input.name, what.c_str());
  }
  const Tensor copy = executor_.temporary(input.dtype, input.tensor->shape, input.rank);
  const char* data = static_cast<const char*>(input.tensor->data) + input.tensor->byte_offset;
  if (!executor_.dry()) session_.device().write(copy.data(), data, copy.bytes());
  return copy;
}

// They are copied even from the CPU, so that one call's result can be the next one's argument.
void Caller::fetch_results() {
  results_.clear();
  if (copies_.size() < call_.results.size()) copies_.resize(call_.results.size());
  for (const Tensor& result : call_.results) {
    std::vector<char>& copy = copies_[results_.size()];
    if (copy.size() < size_t(result.bytes())) copy.resize(result.bytes());
    session_.device().read(copy.data(), result.data(), result.bytes());
    const DLTensor* layout = result;
    results_.emplace_back(copy.data(), DLDevice{kDLCPU, 0}, layout->dtype, layout->shape,
                          layout->ndim);
  }
}

}  // namespace kf
