#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <utility>

#include "models/embedding/api.h"
#include "models/embedding/recipe.h"
#include "models/runtime/boundary.h"
#include "models/runtime/model.h"
#include "models/text/tokenizer/text.h"
#include "models/text/tokenizer/tokenizer.h"

namespace kf {
namespace {

// Texts share a pass up to this many tokens: enough to be bound by arithmetic, and few enough to
// stay in the cache.
constexpr size_t kPass = 1024;

// Texts end to end, as the entry point `encode` takes them.
struct Pass {
  void add(const std::vector<int32_t>& text) {
    tokens.insert(tokens.end(), text.begin(), text.end());
    for (size_t i = 0; i < text.size(); i++) positions.push_back(i);
    lengths.push_back(text.size());
  }

  // `how` is Caller::call, or Caller::measure.
  template <class How>
  Tensor encode(Caller& caller, How how) const {
    const std::vector<int32_t> types(tokens.size());
    auto view = [](const std::vector<int32_t>& ids) {
      return Tensor(ids.data(), {kDLCPU, 0}, kI32, {int64_t(ids.size())});
    };
    auto input = [](const char* name, const Tensor& ids) {
      return Caller::Input{name, kI32, "i32", 1, ids};
    };
    return (caller.*how)("encode", {input("tokens", view(tokens)), input("types", view(types)),
                                    input("positions", view(positions))})[0];
  }

  std::vector<int32_t> tokens, positions;
  std::vector<int64_t> lengths;
};

class Embedder : public KfModel {
 public:
  Embedder(const std::string& path, const LoadOptions& options) : KfModel(path, options) {
    Pass probe;
    probe.add({0});
    width_ = probe.encode(caller, &Caller::measure).dim(1);
    session.prepare_weights();
    // The model's own entry points need neither, so only embedding fails for want of them.
    try {
      recipe_.emplace(session.checkpoint().folder());
      tokenizer_.emplace(session.checkpoint().folder());
    } catch (const Error& error) {
      refusal_ = error.what();
    }
  }

  int64_t size() const {
    if (!tokenizer_) throw Error(refusal_);
    return width_ * recipe_->poolings.size();
  }

  void embed(const std::vector<std::string_view>& texts, int64_t max_tokens, float* embeddings) {
    if (!tokenizer_) throw Error(refusal_);
    const size_t room = room_for_text(max_tokens);
    Pass pass;
    for (const std::string_view text : texts) {
      const std::vector<int32_t> tokens = tokenise(text, room);
      if (pass.tokens.size() + tokens.size() > kPass)
        embeddings = run(std::exchange(pass, {}), embeddings);
      pass.add(tokens);
    }
    run(pass, embeddings);
  }

 private:
  // What the tokens around a text leave of the limit.
  size_t room_for_text(int64_t max_tokens) const {
    const int64_t frame = tokenizer_->frame_size(), context = session.context();
    const int64_t most = max_tokens ? max_tokens : std::min(recipe_->max_tokens, context);
    if (most <= frame || most > context) {
      fail("max_tokens must be from %" PRId64 " to %" PRId64 ", not %" PRId64, frame + 1, context,
           most);
    }
    return most - frame;
  }

  std::vector<int32_t> tokenise(std::string_view text, size_t room) const {
    require_utf8(text);
    const std::string whole = recipe_->prompt + std::string(text);
    std::vector<int32_t> tokens =
        tokenizer_->encode_bare(recipe_->lowercases ? lowercased(whole) : whole);
    if (tokens.size() > room) {
      const bool keeps_end = recipe_->truncates_left.value_or(tokenizer_->truncates_left());
      if (keeps_end) tokens.erase(tokens.begin(), tokens.end() - room);
      tokens.resize(room);
    }
    if (tokens.size() + tokenizer_->frame_size() == 0) fail("a text has no tokens");
    return tokenizer_->framed(std::move(tokens));
  }

  // Returns the end of what it wrote.
  float* run(const Pass& pass, float* embeddings) {
    if (pass.lengths.empty()) return embeddings;
    const float* hidden = static_cast<const float*>(pass.encode(caller, &Caller::call).data());
    for (const int64_t length : pass.lengths) {
      recipe_->pool(hidden, length, width_, embeddings);
      hidden += length * width_, embeddings += size();
    }
    return embeddings;
  }

  int64_t width_;
  std::optional<Recipe> recipe_;
  std::optional<Tokenizer> tokenizer_;
  std::string refusal_;
};

}  // namespace

KfModel* open_model(const std::string& path, const LoadOptions& options) {
  return new Embedder(path, options);
}

}  // namespace kf

using kf::given, kf::guarded;

int64_t kf_model_embedding_size(const KfModel* model) {
  return guarded<int64_t>(
      -1, [&] { return static_cast<const kf::Embedder*>(given(model, "model"))->size(); });
}

int32_t kf_model_embed(KfModel* model, const char* const* texts, const int64_t* bytes,
                       int64_t count, int64_t max_tokens, float* embeddings) {
  return guarded(-1, [&] {
    kf::size_of(count);
    if (count > 0) given(texts, "texts"), given(embeddings, "embeddings");
    std::vector<std::string_view> views;
    for (int64_t i = 0; i < count; i++) {
      if (bytes) kf::size_of(bytes[i]);
      const char* text = given(texts[i], "a text");
      views.emplace_back(text, bytes ? bytes[i] : strlen(text));
    }
    static_cast<kf::Embedder*>(given(model, "model"))->embed(views, max_tokens, embeddings);
    return 0;
  });
}
