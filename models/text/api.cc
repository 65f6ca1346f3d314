#include "models/text/api.h"

#include "models/runtime/boundary.h"
#include "models/text/generator.h"

using kf::given, kf::guarded;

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

const float* kf_model_logits(KfModel* model) {
  return guarded<const float*>(nullptr, [&] { return generator(model).logits(); });
}

int32_t kf_model_sample(KfModel* model, float temperature, float top_p, uint64_t* random) {
  return guarded(-1, [&] {
    uint64_t unused = 0;
    uint64_t& state = temperature > 0 ? *given(random, "random") : unused;
    return generator(model).sample(temperature, top_p, state);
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
