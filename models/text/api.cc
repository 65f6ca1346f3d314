#include "models/text/api.h"

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <new>

#include "models/runtime/error.h"
#include "models/text/generator.h"
#include "models/text/tokenizer/tokenizer.h"

struct KfTokenizer : kf::Tokenizer {
  using Tokenizer::Tokenizer;
};

struct KfModel : kf::TextGenerator {
  using TextGenerator::TextGenerator;
};

namespace {

thread_local char last_error[2048];

// Exceptions stop here: C callers get `failure` instead.
template <class Result, class Body>
Result guarded(Result failure, Body body) noexcept {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    snprintf(last_error, sizeof last_error, "out of memory");
  } catch (const std::exception& error) {
    snprintf(last_error, sizeof last_error, "%s", error.what());
  }
  return failure;
}

template <class Object>
Object* given(Object* pointer, const char* name) {
  if (!pointer) kf::fail("%s is NULL", name);
  return pointer;
}

kf::LoadOptions read_options(const KfModelOptions* options) {
  if (!options) return {};
  if (options->size < offsetof(KfModelOptions, ignored_settings))
    kf::fail("start options from KF_MODEL_OPTIONS_INIT");
  if (options->cpu_threads < 0 || options->context < 0) kf::fail("an option is negative");
  KfModelOptions whole = KF_MODEL_OPTIONS_INIT;
  memcpy(&whole, options, std::min<size_t>(options->size, sizeof whole));
  return {whole.cpu_threads, whole.cuda_device, whole.context, whole.quantize,
          whole.ignored_settings};
}

}  // namespace

const char* kf_model_error(void) { return last_error; }

KfTokenizer* kf_tokenizer_load(const char* path) {
  return guarded<KfTokenizer*>(nullptr, [&] { return new KfTokenizer(given(path, "path")); });
}

void kf_tokenizer_free(KfTokenizer* tokenizer) { delete tokenizer; }

int64_t kf_tokenizer_encode(const KfTokenizer* tokenizer, const char* text, int64_t bytes,
                            int32_t* tokens, int64_t capacity) {
  return guarded<int64_t>(-1, [&] {
    if (bytes < 0 || capacity < 0) kf::fail("a size is negative");
    const auto all = given(tokenizer, "tokenizer")->encode({given(text, "text"), size_t(bytes)});
    const int64_t written = std::min<int64_t>(all.size(), capacity);
    if (written > 0) std::copy_n(all.begin(), written, given(tokens, "tokens"));
    return all.size();
  });
}

const char* kf_tokenizer_piece(const KfTokenizer* tokenizer, int32_t token, int64_t* bytes) {
  return guarded<const char*>(nullptr, [&] {
    const std::string_view piece = given(tokenizer, "tokenizer")->piece(token);
    *given(bytes, "bytes") = piece.size();
    return piece.data();
  });
}

int32_t kf_model_check_device(const KfModelOptions* options) {
  return guarded(-1, [&] {
    const kf::LoadOptions wanted = read_options(options);
    kf::open_device(wanted.cpu_threads, wanted.cuda_device);
    return 0;
  });
}

KfModel* kf_model_load(const char* path, const KfModelOptions* options) {
  return guarded<KfModel*>(nullptr,
                           [&] { return new KfModel(given(path, "path"), read_options(options)); });
}

void kf_model_free(KfModel* model) { delete model; }

int32_t kf_model_info(const KfModel* model, KfModelInfo* info) {
  return guarded(-1, [&] {
    *given(info, "info") = given(model, "model")->info();
    return 0;
  });
}

int32_t kf_model_step(KfModel* model, const int32_t* tokens, int64_t count) {
  return guarded(-1, [&] {
    given(model, "model")->step(tokens, count);
    return 0;
  });
}

const float* kf_model_logits(KfModel* model) {
  return guarded<const float*>(nullptr, [&] { return given(model, "model")->logits(); });
}

int32_t kf_model_sample(KfModel* model, float temperature, float top_p, uint64_t* random) {
  return guarded(-1, [&] {
    uint64_t unused = 0;
    uint64_t& state = temperature > 0 ? *given(random, "random") : unused;
    return given(model, "model")->sample(temperature, top_p, state);
  });
}

int32_t kf_model_ends_text(const KfModel* model, int32_t token) {
  return guarded(-1, [&] { return given(model, "model")->ends_text(token); });
}

int32_t kf_model_reset(KfModel* model) {
  return guarded(-1, [&] {
    given(model, "model")->reset();
    return 0;
  });
}
