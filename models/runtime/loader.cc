#include "models/runtime/loader.h"

#include <algorithm>
#include <cmath>

#include "models/runtime/error.h"
#include "models/runtime/threads.h"

namespace kf {

CheckpointLoader::CheckpointLoader(Checkpoint& checkpoint, Device& device,
                                   const LoadOptions& options)
    : checkpoint_(checkpoint),
      device_(device),
      settings_(checkpoint.config()),
      context_(options.context),
      threads_(usable_cpus(options.cpu_threads)) {
  if (options.quantize) quantization_ = quantization_named(options.quantize);
  if (options.ignored_settings) settings_.take_each(options.ignored_settings);
}

bool CheckpointLoader::flag(const char* setting, bool fallback) {
  // A checkpoint that has a head of its own uses it, as in `transformers`.
  const bool is_overruled = setting == kTied && checkpoint_.has_own_head();
  return find(setting).flag(fallback) && !is_overruled;
}

double CheckpointLoader::number(const char* setting) {
  const double value = find(setting).number();
  if (!std::isfinite(value)) find(setting).refuse("must be finite");
  return value;
}

void CheckpointLoader::expect(const char* setting, std::initializer_list<const char*> supported) {
  const Json value = find(setting);
  if (value.is_null()) return;
  if (supported.size() == 0) value.refuse("is not supported by this model");
  const std::string first = *supported.begin();
  const bool is_flag = first == "true" || first == "false";
  std::string choices;
  for (const char* choice : supported) choices += (choices.empty() ? "" : " or ") + quoted(choice);
  for (size_t i = 0; i < (value.is_array() ? value.size() : 1); i++) {
    const Json item = value.is_array() ? value.at(i) : value;
    const std::string_view text = !is_flag ? item.text() : item.flag() ? "true" : "false";
    if (std::find(supported.begin(), supported.end(), text) != supported.end()) continue;
    value.refuse("is " + quoted(text) + ", but this model supports only " + choices);
  }
}

Tensor CheckpointLoader::weight(const char* name, Shape shape, int64_t index) {
  std::string full = name;
  if (const size_t hole = full.find("{}"); hole != full.npos) {
    full.replace(hole, 2, std::to_string(index));
  }
  const Tensor stored = checkpoint_.take(full, shape);
  const DLDataType dtype = held_type(checkpoint_, full, stored, quantization_);
  if (dtype == stored.dtype() && stored.rank() > 1) {
    const void* placed = device_.place(stored);
    if (placed != stored.data()) checkpoint_.release(full, stored.bytes());
    return {placed, device_.id(), dtype, shape};
  }
  if (is_quantized(dtype)) uses_files_ = false;
  auto fill = [&](void* to) { convert(checkpoint_, full, stored, dtype, to, threads_); };
  return {device_.create(bytes_of(dtype, stored.elements()), fill), device_.id(), dtype, shape};
}

Tensor CheckpointLoader::state(DLDataType dtype, Shape shape) {
  has_state_ = true;
  double bytes = dtype.bits / 8;  // An integer could overflow.
  for (int64_t size : shape) bytes *= size;
  if (bytes > 0x1p48) fail("out of memory: the model's state needs %.0f GB", bytes / 1e9);
  return {device_.allocate(bytes), device_.id(), dtype, shape};
}

int64_t CheckpointLoader::context_length(int64_t most) {
  if (most > 0) most_ = most_ ? std::min(most_, most) : most;
  const int64_t usual = Loader::size("n_positions", most_ ? most_ : 2048);
  int64_t longest = Loader::size("max_position_embeddings", usual);
  if (most_) longest = std::min(longest, most_);
  return context_ > 0 && context_ < longest ? context_ : longest;
}

}  // namespace kf
