#include "models/text/tokenizer/api.h"

#include <algorithm>

#include "models/runtime/boundary.h"
#include "models/text/tokenizer/tokenizer.h"

using kf::given, kf::guarded;

struct KfTokenizer : kf::Tokenizer {
  using Tokenizer::Tokenizer;
};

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
