#include "models/text/tokenizer/api.h"

#include <algorithm>

#include "models/runtime/boundary.h"
#include "models/text/tokenizer/tokenizer.h"

using kf::given, kf::guarded;

struct KfTokenizer : kf::Tokenizer {
  using Tokenizer::Tokenizer;
};

namespace {

using kf::size_of;

// Writes what fits, and returns how much there is.
template <class All, class Item>
int64_t deliver(const All& all, Item* to, int64_t capacity, const char* name) {
  const size_t written = std::min(all.size(), size_of(capacity));
  if (written > 0) std::copy_n(all.begin(), written, given(to, name));
  return all.size();
}

}  // namespace

KfTokenizer* kf_tokenizer_load(const char* path) {
  return guarded<KfTokenizer*>(nullptr, [&] { return new KfTokenizer(given(path, "path")); });
}

void kf_tokenizer_free(KfTokenizer* tokenizer) { delete tokenizer; }

int64_t kf_tokenizer_encode(const KfTokenizer* tokenizer, const char* text, int64_t bytes,
                            int32_t* tokens, int64_t capacity) {
  return guarded<int64_t>(-1, [&] {
    const std::string_view whole(given(text, "text"), size_of(bytes));
    return deliver(given(tokenizer, "tokenizer")->encode(whole), tokens, capacity, "tokens");
  });
}

int64_t kf_tokenizer_encode_bare(const KfTokenizer* tokenizer, const char* text, int64_t bytes,
                                 int32_t* tokens, int64_t capacity) {
  return guarded<int64_t>(-1, [&] {
    const std::string_view whole(given(text, "text"), size_of(bytes));
    return deliver(given(tokenizer, "tokenizer")->encode_bare(whole), tokens, capacity, "tokens");
  });
}

int64_t kf_tokenizer_decode(const KfTokenizer* tokenizer, const int32_t* tokens, int64_t count,
                            char* text, int64_t capacity) {
  return guarded<int64_t>(-1, [&] {
    if (size_of(count) > 0) given(tokens, "tokens");
    return deliver(given(tokenizer, "tokenizer")->decode({tokens, tokens + count}), text, capacity,
                   "text");
  });
}

const char* kf_tokenizer_piece(const KfTokenizer* tokenizer, int32_t token, int64_t* bytes) {
  return guarded<const char*>(nullptr, [&] {
    const std::string_view piece = given(tokenizer, "tokenizer")->piece(token);
    *given(bytes, "bytes") = piece.size();
    return piece.data();
  });
}
