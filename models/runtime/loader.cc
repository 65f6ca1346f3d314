#include "models/runtime/loader.h"

#include <algorithm>
#include <cmath>

#include "models/runtime/error.h"
#include "models/runtime/threads.h"

namespace kf {
namespace {

std::string numbered(std::string name, std::string_view hole, int64_t number) {
  const size_t at = name.find(hole);
  return at == name.npos ? name : name.replace(at, hole.size(), std::to_string(number));
}

// For a message: which of kforge's own models takes checkpoints of this type.
std::string target_for(const std::string& model_type, DLDevice device) {
  constexpr std::pair<const char*, const char*> kFamilies[] = {KF_FAMILIES};
  for (const auto& [type, family] : kFamilies) {
    if (model_type != type) continue;
    return std::string("; use @kforge//models:") + family +
           (device.device_type == kDLCPU ? "_cpu" : "_cuda");
  }
  return "";
}

}  // namespace

CheckpointLoader::CheckpointLoader(Checkpoint& checkpoint, Device& device,
                                   const LoadOptions& options)
    : checkpoint_(checkpoint),
      device_(device),
      settings_(checkpoint.config()),
      threads_(usable_cpus(options.cpu_threads)) {
  if (options.quantize) quantization_ = quantization_named(options.quantize);
  if (options.ignored_settings) settings_.take_each(options.ignored_settings);
}

void CheckpointLoader::start(int64_t context, std::vector<void*>& state) {
  settings_.leave_sections();
  context_ = context;
  most_ = longest_ = 0;
  state_ = &state;
  loadings_++;
}

bool CheckpointLoader::flag(const char* setting, bool fallback) {
  // A checkpoint that has a head of its own uses it, as in `transformers`.
  if (setting == kTied && !has_own_head_) has_own_head_ = checkpoint_.has_own_head();
  const bool is_overruled = setting == kTied && *has_own_head_;
  return find(setting).flag(fallback) && !is_overruled;
}

double CheckpointLoader::number(const char* setting) {
  const double value = find(setting).number();
  if (!std::isfinite(value)) find(setting).refuse("must be finite");
  return value;
}

bool CheckpointLoader::is(const char* setting, const char* value) {
  const Json found = find(setting);
  return !found.is_missing() && found.spelling() == value;
}

Flags CheckpointLoader::each_is(const char* list, const char* value) {
  const Json items = find(list);
  if (!items.is_null() && !items.is_array()) items.refuse("must be an array");
  Flags flags = {checkpoint_.config().name() + ": " + quoted(list), {}};
  for (size_t i = 0; i < items.size(); i++) flags.items.push_back(items.at(i).spelling() == value);
  return flags;
}

void CheckpointLoader::expect(const char* setting, Names supported) {
  const Json value = find(setting);
  if (value.is_null()) return;
  std::string choices;
  for (const char* choice : supported) choices += (choices.empty() ? "" : " or ") + quoted(choice);
  for (size_t i = 0; i < (value.is_array() ? value.size() : 1); i++) {
    if (supported.size() == 0) value.refuse("is not supported by this model");
    const std::string text = (value.is_array() ? value.at(i) : value).spelling();
    if (std::find(supported.begin(), supported.end(), text) != supported.end()) continue;
    const bool is_family = value.key() == "model_type";
    value.refuse("is " + quoted(text) + ", but this model supports only " + choices +
                 (is_family ? target_for(text, device_.id()) : ""));
  }
}

void CheckpointLoader::require(bool condition, const char* problem) {
  if (!condition) fail("%s: %s", checkpoint_.config().name().c_str(), problem);
}

Tensor CheckpointLoader::weight(const char* name, Shape shape, int64_t index, Change change) {
  const std::string full = numbered(name ? name : "", "{}", index);
  const std::tuple key(full, std::vector<int64_t>(shape), change.transposed, change.added);
  if (const auto known = weights_.find(key); known != weights_.end()) return known->second;
  return weights_.emplace(key, read_weight(full, shape, change)).first->second;
}

Tensor CheckpointLoader::read_weight(const std::string& name, Shape shape, Change change) {
  const int64_t* sizes = shape.begin();
  if (shape.size() < 2) return vector(name, shape, change.added);
  if (shape.size() == 2 && change.transposed) return transposed(name, sizes[0], sizes[1]);
  if (shape.size() == 3 && name.find("{*}") != name.npos) {
    return stack(name, sizes[0], sizes[1], sizes[2]);
  }
  return matrix(checkpoint_.stored_name(name), shape);
}

Tensor CheckpointLoader::create(DLDataType dtype, Shape shape,
                                const std::function<void(void*)>& fill) {
  if (shape.size() > 1) uses_files_ = false;
  const int64_t bytes = Tensor(nullptr, device_.id(), dtype, shape).bytes();
  return {device_.create(bytes, fill), device_.id(), dtype, shape};
}

Tensor CheckpointLoader::vector(const std::string& name, Shape shape, float added) {
  const int64_t count = Tensor(nullptr, {}, kF32, shape).elements();
  if (name.empty()) {
    return create(kF32, shape,
                  [&](void* to) { std::fill_n(static_cast<float*>(to), count, added); });
  }
  const std::string spelled = checkpoint_.stored_name(name);
  const Tensor stored = checkpoint_.take(spelled, shape);
  return create(kF32, shape, [&](void* to) {
    convert(checkpoint_, spelled, stored, kF32, to, threads_);
    for (int64_t i = 0; added && i < count; i++) static_cast<float*>(to)[i] += added;
  });
}

Tensor CheckpointLoader::matrix(const std::string& name, Shape shape) {
  const Tensor stored = checkpoint_.take(name, shape);
  const DLDataType dtype = held_type(checkpoint_, name, stored, quantization_);
  if (dtype == stored.dtype()) {
    const void* placed = device_.place(stored);
    if (placed != stored.data()) checkpoint_.release(name, stored.bytes());
    return {placed, device_.id(), dtype, shape};
  }
  return create(dtype, shape,
                [&](void* to) { convert(checkpoint_, name, stored, dtype, to, threads_); });
}

Tensor CheckpointLoader::transposed(const std::string& name, int64_t rows, int64_t columns) {
  const std::string ready = checkpoint_.stored_name(name + kTransposed);
  if (checkpoint_.has(ready)) return matrix(ready, {rows, columns});
  const std::string spelled = checkpoint_.stored_name(name);
  const Tensor stored = checkpoint_.take(spelled, {columns, rows});
  const DLDataType dtype = transposed_type(checkpoint_, spelled, stored, quantization_);
  return create(dtype, {rows, columns}, [&](void* to) {
    convert_transposed(checkpoint_, spelled, stored, dtype, to, threads_);
  });
}

// Compiled code picks one by its distance from the first, so they must lie end to end.
Tensor CheckpointLoader::stack(const std::string& name, int64_t count, int64_t rows,
                               int64_t columns) {
  std::vector<std::pair<std::string, Tensor>> parts;
  DLDataType dtype = {};
  for (int64_t i = 0; i < count; i++) {
    const std::string spelled = checkpoint_.stored_name(numbered(name, "{*}", i));
    const Tensor stored = checkpoint_.take(spelled, {rows, columns});
    const DLDataType own = held_type(checkpoint_, spelled, stored, quantization_);
    if (i > 0 && !(own == dtype)) {
      fail("%s is %s, but the experts before it are %s", spelled.c_str(), name_of(own),
           name_of(dtype));
    }
    dtype = own;
    parts.emplace_back(spelled, stored);
  }
  return create(dtype, {count, rows, columns}, [&](void* start) {
    char* to = static_cast<char*>(start);
    for (const auto& [spelled, stored] : parts) {
      convert(checkpoint_, spelled, stored, dtype, to, threads_);
      to += bytes_of(dtype, rows * columns);
    }
  });
}

Tensor CheckpointLoader::state(DLDataType dtype, Shape shape) {
  double bytes = dtype.bits / 8;  // An integer could overflow.
  for (int64_t size : shape) bytes *= size;
  if (bytes > 0x1p48) fail("out of memory: the model's state needs %.0f GB", bytes / 1e9);
  return {state_->emplace_back(device_.allocate(bytes)), device_.id(), dtype, shape};
}

int64_t CheckpointLoader::context_length(int64_t most) {
  if (most > 0) most_ = most_ ? std::min(most_, most) : most;
  const int64_t longest = longest_context();
  return context_ > 0 && context_ < longest ? context_ : longest;
}

int64_t CheckpointLoader::context_up_to(int64_t longest) {
  longest_ = longest;
  return context_length();
}

int64_t CheckpointLoader::longest_context() {
  const int64_t usual = Loader::size("n_positions", most_ ? most_ : 2048);
  const int64_t stated = Loader::size("max_position_embeddings", usual);
  const int64_t longest = longest_ > 0 ? longest_ : stated;
  return most_ ? std::min(longest, most_) : longest;
}

}  // namespace kf
