#pragma once

#include "models/runtime/model.h"
#include "models/text/api.h"

namespace kf {

// A text model and the text that it has seen so far. Only the constructor allocates.
class TextGenerator : public KfModel {
 public:
  TextGenerator(const std::string& path, const LoadOptions& options);

  KfModelInfo info() const;
  bool ends_text(int32_t token) const;

  void step(const int32_t* tokens, int64_t count);
  const float* logits();
  int32_t sample(float temperature, float top_p, uint64_t& random);
  void reset() { position_ = 0; }

 private:
  Tensor start_pass(int64_t tokens);
  void forward(const int32_t* tokens, int64_t count, int64_t position);
  Tensor draw(float temperature, float top_p, float uniform);
  void require_logits() const;

  Executor& executor_ = session.executor();
  const int64_t context_ = session.context();
  std::vector<int32_t> end_tokens_;
  std::vector<int32_t> text_;  // only for a model without state
  int64_t position_ = 0;
  Tensor logits_;
  std::vector<float> host_row_;
};

}  // namespace kf
