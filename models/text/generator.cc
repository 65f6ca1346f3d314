#include "models/text/generator.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <numeric>

#include "models/runtime/error.h"

// //kernels/draw_token, which the `model` rule links for its backend.
extern "C" int32_t kf_draw_token(KfContext*, const DLTensor* probabilities, float top_p,
                                 float uniform, DLTensor* token);

namespace kf {
namespace {

// Tokens in one forward pass: enough to be bound by arithmetic, few enough to stay in the cache.
constexpr int64_t kBatch = 128;

constexpr char kNotFinite[] = "the model's logits are not finite; its weights may be damaged";

// In [0, 1). SplitMix64, so that a seed means the same text with every C++ library.
float next_uniform(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return ((bits ^ bits >> 31) >> 40) * 0x1p-24f;
}

std::vector<int32_t> end_tokens(const Checkpoint& checkpoint) {
  std::vector<int32_t> tokens;
  auto add = [&](const Json& ids) {
    if (ids.is_null()) return;
    for (size_t i = 0; i < (ids.is_array() ? ids.size() : 1); i++) {
      tokens.push_back((ids.is_array() ? ids.at(i) : ids).integer(-1, INT32_MAX));
    }
  };
  add(checkpoint.config()["eos_token_id"]);
  const std::string generation = checkpoint.folder() + "/generation_config.json";
  if (exists(generation)) add(JsonFile(generation)["eos_token_id"]);
  return tokens;
}

}  // namespace

TextGenerator::TextGenerator(const std::string& path, const LoadOptions& options)
    : KfModel(path, options), end_tokens_(end_tokens(session.checkpoint())) {
  plan();
}

TextGenerator::TextGenerator(const TextGenerator& other, int64_t context)
    : KfModel(other, context), end_tokens_(other.end_tokens_) {
  plan();
}

void TextGenerator::plan() {
  text_.resize(session.has_state() ? 0 : context_);
  session.plan([this] {
    // Kernels take different routes for one token, a few and many.
    for (int64_t count : {int64_t{1}, int64_t{2}, kBatch, text_.empty() ? kBatch : context_}) {
      count = std::min(count, context_);
      const int64_t position = text_.empty() ? context_ - count : 0;
      logits_ = session.call("forward", {start_pass(count), position})[0];
      session.call("greedy", {logits_});
      draw(1, 0, 1, 0);
      executor_.temporary(kF32, {logits_.dim(1)});  // for keep_likeliest()
    }
  });
  host_row_.resize(logits_.dim(1));
  likeliest_.reserve(host_row_.size());
}

KfModelInfo TextGenerator::info() const {
  return {static_cast<int64_t>(host_row_.size()), context_, position_, session.device().threads()};
}

bool TextGenerator::ends_text(int32_t token) const {
  return std::find(end_tokens_.begin(), end_tokens_.end(), token) != end_tokens_.end();
}

void TextGenerator::require_room(const int32_t* tokens, int64_t count) const {
  if (count < 1 || !tokens) fail("a step needs at least one token");
  if (count > context_ - position_) {
    fail("the text is too long: %" PRId64 " tokens after %" PRId64
         ", but the context holds %" PRId64,
         count, position_, context_);
  }
  for (int64_t i = 0; i < count; i++) {
    if (tokens[i] >= 0 && tokens[i] < info().vocabulary) continue;
    fail("token %d is outside the model's vocabulary of %" PRId64 "; is this its tokenizer?",
         tokens[i], info().vocabulary);
  }
}

void TextGenerator::step(const int32_t* tokens, int64_t count,
                         const std::function<void()>& watcher) {
  require_room(tokens, count);
  const Executor::Running running(executor_);
  executor_.watcher = watcher;
  append(tokens, count);
  if (!text_.empty() || count > 1 || position_ == context_) return;
  // The next step depends on its token only through memory, so all its arguments are known now.
  const Step::Scope scope(executor_);
  session.anticipate("forward", {start_pass(1), position_});
}

void TextGenerator::step_together(KfModel* const* texts, const int32_t* tokens, int64_t count) {
  if (count < 1 || !texts || !tokens) fail("a step needs at least one sequence, and its token");
  auto text = [&](int64_t i) -> TextGenerator& { return static_cast<TextGenerator&>(*texts[i]); };
  for (int64_t i = 0; i < count; i++) {
    if (!texts[i]) fail("sequence %" PRId64 " is NULL", i);
    if (std::count(texts, texts + i, texts[i])) fail("sequence %" PRId64 " is given twice", i);
    if (!texts[i]->session.shares_weights(texts[0]->session)) {
      fail("sequence %" PRId64 " has weights of its own; use kf_model_new_sequence", i);
    }
    text(i).require_room(tokens + i, 1);
  }
  if (count == 1) return text(0).step(tokens, 1);
  for (int64_t first = 0; first < count; first += kMostRows) {
    Session* sessions[kMostRows];
    const int size = std::min<int64_t>(kMostRows, count - first);
    for (int i = 0; i < size; i++) sessions[i] = &texts[first + i]->session;
    auto pass = [&](int i) { text(first + i).append(tokens + first + i, 1); };
    Session::together(sessions, size, std::ref(pass));
  }
}

void TextGenerator::append(const int32_t* tokens, int64_t count) try {
  if (!text_.empty()) {
    // A model without state has kept nothing of the earlier tokens.
    std::copy_n(tokens, count, text_.begin() + position_);
    forward(text_.data(), position_ + count, 0);
  }
  for (int64_t done = 0; text_.empty() && done < count; done += kBatch) {
    forward(tokens + done, std::min(kBatch, count - done), position_);
  }
  executor_.watcher = nullptr;
} catch (...) {
  executor_.watcher = nullptr;
  reset();  // The last logits have been written over.
  throw;
}

// Frees the last pass's temporaries, and returns the place for this one's tokens.
Tensor TextGenerator::start_pass(int64_t tokens) {
  executor_.clear();
  return executor_.temporary(kI32, {tokens});
}

void TextGenerator::forward(const int32_t* tokens, int64_t count, int64_t position) {
  const Tensor batch = start_pass(count);
  session.device().write(batch.data(), tokens, batch.bytes());
  logits_ = session.call("forward", {batch, position})[0];
  position_ = position + count;
}

void TextGenerator::require_logits() const {
  if (position_ == 0) fail("there are no logits before the first step");
}

const float* TextGenerator::logits() {
  require_logits();
  const Executor::Running running(executor_);
  session.device().read(host_row_.data(), logits_.data(), host_row_.size() * sizeof(float));
  if (any_nan(host_row_.data(), host_row_.size())) fail(kNotFinite);
  return host_row_.data();
}

// Those of the `count` tokens that it puts in likeliest_, scaled to add up to 1.
Tensor TextGenerator::keep_likeliest(const Tensor& probabilities, int64_t count) {
  float* row = host_row_.data();
  session.device().read(row, probabilities.data(), probabilities.bytes());
  if (any_nan(row, host_row_.size())) fail(kNotFinite);
  likeliest_.resize(host_row_.size());
  std::iota(likeliest_.begin(), likeliest_.end(), 0);
  std::partial_sort(
      likeliest_.begin(), likeliest_.begin() + count, likeliest_.end(),
      [&](int32_t a, int32_t b) { return row[a] != row[b] ? row[a] > row[b] : a < b; });
  likeliest_.resize(count);
  std::sort(likeliest_.begin(), likeliest_.end());
  double total = 0;
  for (int32_t token : likeliest_) total += row[token];
  for (int64_t i = 0; i < count; i++) row[i] = total > 0 ? row[likeliest_[i]] / total : 0;
  const Tensor kept = executor_.temporary(kF32, {count});
  session.device().write(kept.data(), row, kept.bytes());
  return kept;
}

Tensor TextGenerator::draw(float temperature, int64_t top_k, float top_p, float uniform) {
  const Tensor all = session.call("probabilities", {logits_, double{temperature}})[0];
  const bool is_cut = top_k > 0 && top_k < all.elements();
  const Tensor choices = is_cut ? keep_likeliest(all, top_k) : all.view({all.elements()});
  const Tensor token = executor_.temporary(kI32, {1});
  executor_.call(kf_draw_token, choices, top_p, uniform, token);
  if (!is_cut) return token;
  int32_t choice;
  session.device().read(&choice, token.data(), sizeof choice);
  if (choice >= 0) session.device().write(token.data(), &likeliest_.at(choice), sizeof choice);
  return token;
}

int32_t TextGenerator::sample(float temperature, int64_t top_k, float top_p, uint64_t& random) {
  require_logits();
  if (!(temperature >= 0 && std::isfinite(temperature))) fail("the temperature must be 0 or more");
  if (top_k < 0) fail("top-k must be 0 or more");
  if (!(top_p > 0 && top_p <= 1)) fail("top-p must be above 0 and at most 1");
  const Executor::Running running(executor_);
  const Step::Scope scope(executor_);
  const bool greedy = !std::isnormal(temperature);
  const Tensor token = greedy ? session.call("greedy", {logits_})[0]
                              : draw(temperature, top_k, top_p, next_uniform(random));
  const auto [index, logit] =
      session.device().read_choice(static_cast<const int32_t*>(token.data()),
                                   static_cast<const float*>(logits_.data()), info().vocabulary);
  const bool known = index >= 0 && index < info().vocabulary;
  if (greedy && !known) fail("the model chose token %d, which it lacks", index);
  if (!known || !std::isfinite(logit)) fail(kNotFinite);
  return index;
}

}  // namespace kf
