#pragma once

#include <map>
#include <optional>

#include "models/runtime/conversion.h"
#include "models/runtime/device.h"
#include "models/runtime/entry_points.h"
#include "models/runtime/settings.h"

namespace kf {

struct LoadOptions {
  int cpu_threads = 0, cuda_device = 0;
  int64_t context = 0;  // the most positions to make room for; 0 means all that the model has
  const char *quantize = nullptr, *ignored_settings = nullptr;
};

// Serves a model from a checkpoint, any number of times. The weights are loaded only once.
class CheckpointLoader final : public Loader {
 public:
  CheckpointLoader(Checkpoint& checkpoint, Device& device, const LoadOptions& options);

  // Comes before each loading. The memory of the model's state goes to `state`, for the caller to
  // release.
  void start(int64_t context, std::vector<void*>& state);

  // The most positions that the model can take.
  int64_t longest_context();

  // Whether kernels will read the matrices where the files have them.
  bool uses_files() const { return uses_files_; }

  void require_all_known() const { settings_.require_all_known(); }

  bool has(const char* setting) override { return !find(setting).is_null(); }
  int64_t size(const char* setting) override { return find(setting).integer(1, INT32_MAX); }
  double number(const char* setting) override;
  bool flag(const char* setting, bool fallback) override;
  bool is(const char* setting, const char* value) override;
  Flags each_is(const char* list, const char* value) override;
  void section(const char* setting) override { settings_.enter(setting); }
  void harmless(const char* setting) override { find(setting); }
  void expect(const char* setting, Names supported) override;
  void require(bool condition, const char* problem) override;
  Tensor weight(const char* name, Shape shape, int64_t index, Change change) override;
  void alias(const char* part, Names others) override {
    if (loadings_ == 1) checkpoint_.alias(part, {others.begin(), others.end()});
  }
  void ignore(const char* pattern) override {
    if (loadings_ == 1) checkpoint_.ignore(pattern);
  }
  Tensor state(DLDataType dtype, Shape shape) override;
  int64_t context_length(int64_t most = 0) override;
  int64_t context_up_to(int64_t longest) override;

 private:
  Json find(std::string_view setting) { return settings_.take(setting); }
  Tensor read_weight(const std::string& name, Shape shape, Change change);
  Tensor vector(const std::string& name, Shape shape, float added);
  Tensor matrix(const std::string& name, Shape shape);
  Tensor transposed(const std::string& name, int64_t rows, int64_t columns);
  Tensor stack(const std::string& name, int64_t count, int64_t rows, int64_t columns);
  Tensor create(DLDataType dtype, Shape shape, const std::function<void(void*)>& fill);

  Checkpoint& checkpoint_;
  Device& device_;
  Settings settings_;
  int64_t context_ = 0, most_ = 0, longest_ = 0, loadings_ = 0;
  int threads_;
  Quantization quantization_;
  bool uses_files_ = true;
  std::optional<bool> has_own_head_;
  std::map<std::tuple<std::string, std::vector<int64_t>, bool, float>, Tensor> weights_;
  std::vector<void*>* state_ = nullptr;
};

}  // namespace kf
