#pragma once

#include <string>
#include <unordered_map>

#include "models/runtime/json.h"

namespace kf {

constexpr int32_t kMaxToken = 1 << 24;

// The "vocab" and "unk_token" of a tokenizer.json's model. -1 stands for no token.
class Vocabulary {
 public:
  explicit Vocabulary(const Json& model) {
    const Json vocabulary = model["vocab"], unknown = model["unk_token"];
    if (!vocabulary.is_object()) vocabulary.refuse("must be an object");
    tokens_.reserve(vocabulary.size());
    for (size_t i = 0; i < vocabulary.size(); i++) {
      const Json token = vocabulary.at(i);
      tokens_[std::string(token.key())] = token.integer(0, kMaxToken);
    }
    if (unknown.is_null()) return;
    unknown_ = find(std::string(unknown.text()));
    if (unknown_ < 0) unknown.refuse("is not in the vocabulary");
  }

  int32_t find(const std::string& text) const {
    const auto found = tokens_.find(text);
    return found == tokens_.end() ? -1 : found->second;
  }

  int32_t unknown() const { return unknown_; }

 private:
  std::unordered_map<std::string, int32_t> tokens_;
  int32_t unknown_ = -1;
};

}  // namespace kf
