#pragma once

#include <memory>
#include <vector>

#include "models/runtime/checkpoint.h"
#include "models/runtime/executor.h"
#include "models/runtime/model.h"

namespace kf {

// A loaded model and the text that it has seen so far. Only the constructor allocates.
class Session {
 public:
  Session(const std::string& path, const KfModelOptions& options);

  KfModelInfo info() const;
  bool ends_text(int32_t token) const;

  void step(const int32_t* tokens, int64_t count);
  const float* logits();
  int32_t sample(float temperature, float top_p, uint64_t& random);
  void reset();

 private:
  void plan_memory();
  void step_from_the_start(const int32_t* tokens, int64_t count);
  void record_next_step();
  Tensor draw(float temperature, float top_p, float uniform);
  void require_logits() const;

  std::unique_ptr<Device> device_;
  Checkpoint checkpoint_;
  Executor executor_;
  std::unique_ptr<Architecture> architecture_;
  std::vector<int32_t> end_tokens_;
  std::vector<int32_t> text_;  // only for a model without state
  int64_t context_, position_ = 0;
  Tensor logits_;
  std::vector<float> host_row_;

  // The step of one token that the device can replay.
  struct {
    int64_t position = -1, arena_bytes;
    Tensor logits;
  } recorded_;
};

}  // namespace kf
