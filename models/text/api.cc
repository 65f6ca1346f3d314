#include "models/text/api.h"

#include <chrono>

#include "models/runtime/boundary.h"
#include "models/text/builder.h"
#include "models/text/generator.h"

using kf::given, kf::guarded;

struct KfText : kf::TextBuilder {
  using TextBuilder::TextBuilder;
};

namespace {

kf::TextGenerator& generator(const KfModel* model) {
  return static_cast<kf::TextGenerator&>(*const_cast<KfModel*>(given(model, "model")));
}

}  // namespace

KfModel* kf::open_model(const std::string& path, const LoadOptions& options) {
  return new TextGenerator(path, options);
}

int32_t kf_model_info(const KfModel* model, KfModelInfo* info) {
  return guarded(-1, [&] {
    *given(info, "info") = generator(model).info();
    return 0;
  });
}

int32_t kf_model_step(KfModel* model, const int32_t* tokens, int64_t count) {
  return guarded(-1, [&] {
    generator(model).step(tokens, count);
    return 0;
  });
}

int32_t kf_model_step_until(KfModel* model, const int32_t* tokens, int64_t count,
                            int32_t (*interrupted)(void*), void* data) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point asked = Clock::now();
  auto watch = [&] {
    if (!interrupted || Clock::now() - asked < std::chrono::milliseconds(50)) return;
    if (interrupted(data)) kf::fail("the step was interrupted");
    asked = Clock::now();
  };
  return guarded(-1, [&] {
    generator(model).step(tokens, count, std::ref(watch));
    return 0;
  });
}

const float* kf_model_logits(KfModel* model) {
  return guarded<const float*>(nullptr, [&] { return generator(model).logits(); });
}

int32_t kf_model_sample(KfModel* model, float temperature, float top_p, uint64_t* random) {
  return kf_model_sample_top_k(model, temperature, 0, top_p, random);
}

int32_t kf_model_sample_top_k(KfModel* model, float temperature, int64_t top_k, float top_p,
                              uint64_t* random) {
  return guarded(-1, [&] {
    uint64_t unused = 0;
    uint64_t& state = temperature > 0 ? *given(random, "random") : unused;
    return generator(model).sample(temperature, top_k, top_p, state);
  });
}

int32_t kf_model_ends_text(const KfModel* model, int32_t token) {
  return guarded(-1, [&] { return generator(model).ends_text(token); });
}

int32_t kf_model_reset(KfModel* model) {
  return guarded(-1, [&] {
    generator(model).reset();
    return 0;
  });
}

int64_t kf_model_longest_context(const KfModel* model) {
  return guarded<int64_t>(-1, [&] { return generator(model).session.longest_context(); });
}

KfModel* kf_model_new_sequence(const KfModel* model, int64_t context) {
  return guarded<KfModel*>(nullptr, [&] {
    if (context < 0) kf::fail("the context is negative");
    const kf::TextGenerator& other = generator(model);
    return new kf::TextGenerator(other, context ? context : other.info().context);
  });
}

int32_t kf_model_step_together(KfModel* const* sequences, const int32_t* tokens, int64_t count) {
  return guarded(-1, [&] {
    kf::TextGenerator::step_together(sequences, tokens, count);
    return 0;
  });
}

KfText* kf_text_new(const char* const* stops, int64_t count) {
  return guarded<KfText*>(nullptr, [&] {
    kf::size_of(count);
    std::vector<std::string> all;
    for (int64_t i = 0; i < count; i++) all.push_back(given(given(stops, "stops")[i], "a stop"));
    return new KfText(std::move(all));
  });
}

void kf_text_free(KfText* text) { delete text; }

const char* kf_text_add(KfText* text, const char* piece, int64_t bytes, int32_t last,
                        int64_t* ready) {
  return guarded<const char*>(nullptr, [&] {
    kf::size_of(bytes);
    int64_t& size = *given(ready, "ready");
    const std::string_view added(bytes ? given(piece, "piece") : "", bytes);
    const std::string_view certain = given(text, "text")->add(added, last);
    size = certain.size();
    return certain.data();
  });
}

int32_t kf_text_stopped(const KfText* text) {
  return guarded(-1, [&] { return given(text, "text")->stopped(); });
}
