#pragma once

#include "models/runtime/model.h"
#include "models/text/api.h"

namespace kf {

// A text model and the text that it has seen so far. Only the constructor allocates.
class TextGenerator : public KfModel {
 public:
  TextGenerator(const std::string& path, const LoadOptions& options);

  // Another text, on the same weights.
  TextGenerator(const TextGenerator& other, int64_t context);

  KfModelInfo info() const;
  bool ends_text(int32_t token) const;

  // `watcher` is called between kernels. If it throws, the text is forgotten.
  void step(const int32_t* tokens, int64_t count, const std::function<void()>& watcher = nullptr);

  // Gives one token to each text.
  static void step_together(KfModel* const* texts, const int32_t* tokens, int64_t count);

  const float* logits();
  int32_t sample(float temperature, int64_t top_k, float top_p, uint64_t& random);
  void reset() { position_ = 0; }

 private:
  void plan();
  void require_room(const int32_t* tokens, int64_t count) const;
  void append(const int32_t* tokens, int64_t count);
  Tensor start_pass(int64_t tokens);
  void forward(const int32_t* tokens, int64_t count, int64_t position);
  Tensor draw(float temperature, int64_t top_k, float top_p, float uniform);
  Tensor keep_likeliest(const Tensor& probabilities, int64_t count);
  void require_logits() const;

  Executor& executor_ = session.executor();
  const int64_t context_ = session.context();
  std::vector<int32_t> end_tokens_;
  std::vector<int32_t> text_;  // only for a model without state
  int64_t position_ = 0;
  Tensor logits_;
  std::vector<float> host_row_;
  std::vector<int32_t> likeliest_;  // with room for every token
};

}  // namespace kf
