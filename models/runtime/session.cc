#include "models/runtime/session.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>

#include "models/runtime/error.h"
#include "models/runtime/loader.h"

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

}  // namespace

Session::Session(const std::string& path, const KfModelOptions& options)
    : device_(open_device(options)),
      checkpoint_(path),
      executor_(*device_),
      end_tokens_(checkpoint_.end_tokens()) {
  const Device::Current current(*device_);
  CheckpointLoader loader(checkpoint_, *device_, options);
  architecture_.reset(load_architecture(loader));
  context_ = loader.context_length();
  if (!loader.has_state()) text_.resize(context_);
  loader.require_all_known();
  checkpoint_.require_all_taken();
  plan_memory();
  if (!loader.uses_files()) return;
  for (const MappedFile& file : checkpoint_.files()) device_->prepare(file);
}

void Session::plan_memory() {
  // Kernels take different routes for one token, a few and many.
  for (int64_t count : {int64_t{1}, int64_t{2}, kBatch, text_.empty() ? kBatch : context_}) {
    count = std::min(count, context_);
    executor_.clear();
    logits_ = architecture_->forward(executor_, executor_.temporary(kI32, {count}),
                                     text_.empty() ? context_ - count : 0);
    architecture_->greedy(executor_, logits_);
    draw(1, 1, 0);
  }
  executor_.allocate();
  host_row_.resize(logits_.dim(1));
}

KfModelInfo Session::info() const {
  return {static_cast<int64_t>(host_row_.size()), context_, position_, device_->threads()};
}

bool Session::ends_text(int32_t token) const {
  return std::find(end_tokens_.begin(), end_tokens_.end(), token) != end_tokens_.end();
}

void Session::reset() { position_ = 0; }

void Session::step(const int32_t* tokens, int64_t count) {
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
  const Executor::Running running(executor_);
  if (!text_.empty()) return step_from_the_start(tokens, count);
  for (int64_t done = 0; done < count; done += kBatch) {
    executor_.clear();
    const Tensor batch = executor_.temporary(kI32, {std::min(kBatch, count - done)});
    device_->write(batch.data(), tokens + done, batch.bytes());
    if (count == 1 && recorded_.position == position_) {
      device_->replay();
      logits_ = recorded_.logits;
      executor_.clear(recorded_.arena_bytes);
    } else {
      logits_ = architecture_->forward(executor_, batch, position_);
    }
    position_ += batch.dim(0);
  }
  if (count == 1 && position_ < context_) record_next_step();
}

// A model without state has kept nothing of the earlier tokens.
void Session::step_from_the_start(const int32_t* tokens, int64_t count) {
  std::copy_n(tokens, count, text_.begin() + position_);
  executor_.clear();
  const Tensor text = executor_.temporary(kI32, {position_ + count});
  device_->write(text.data(), text_.data(), text.bytes());
  logits_ = architecture_->forward(executor_, text, 0);
  position_ += count;
}

// The next step depends on its token only through memory. So the host can prepare it now, while
// the device is still busy with this one.
void Session::record_next_step() {
  const Step::Scope scope(executor_);
  const bool recorded = device_->record([this] {
    executor_.clear();
    recorded_.logits = architecture_->forward(executor_, executor_.temporary(kI32, {1}), position_);
    recorded_.arena_bytes = executor_.used();
  });
  recorded_.position = recorded ? position_ : -1;
}

void Session::require_logits() const {
  if (position_ == 0) fail("there are no logits before the first step");
}

const float* Session::logits() {
  require_logits();
  const Executor::Running running(executor_);
  device_->read(host_row_.data(), logits_.data(), host_row_.size() * sizeof(float));
  if (any_nan(host_row_.data(), host_row_.size())) fail(kNotFinite);
  return host_row_.data();
}

Tensor Session::draw(float temperature, float top_p, float uniform) {
  const Tensor probabilities = architecture_->probabilities(executor_, logits_, temperature);
  const Tensor token = executor_.temporary(kI32, {1});
  executor_.call(kf_draw_token, probabilities.view({logits_.dim(1)}), top_p, uniform, token);
  return token;
}

int32_t Session::sample(float temperature, float top_p, uint64_t& random) {
  require_logits();
  if (!(temperature >= 0 && std::isfinite(temperature))) fail("the temperature must be 0 or more");
  if (!(top_p > 0 && top_p <= 1)) fail("top-p must be above 0 and at most 1");
  const Executor::Running running(executor_);
  const Step::Scope scope(executor_);
  const bool greedy = !std::isnormal(temperature);
  const Tensor token = greedy ? architecture_->greedy(executor_, logits_)
                              : draw(temperature, top_p, next_uniform(random));
  const auto [index, logit] =
      device_->read_choice(static_cast<const int32_t*>(token.data()),
                           static_cast<const float*>(logits_.data()), info().vocabulary);
  const bool known = index >= 0 && index < info().vocabulary;
  if (greedy && !known) fail("the model chose token %d, which it lacks", index);
  if (!known || !std::isfinite(logit)) fail(kNotFinite);
  return index;
}

}  // namespace kf
