#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "models/text/tokenizer/vocabulary.h"

namespace kf {

// Byte-pair encoding: the "model" of a tokenizer.json.
class Bpe {
 public:
  explicit Bpe(const Json& model);

  // Appends a word's tokens.
  void encode(const std::string& word, std::vector<int32_t>& tokens) const;

 private:
  struct Merge {
    int32_t rank, result;
  };

  const Merge* find_merge(int32_t left, int32_t right) const;
  void read_merges(const Json& merges);
  std::vector<int32_t> characters(const std::string& word) const;

  Vocabulary vocabulary_;
  std::unordered_map<uint64_t, Merge> merges_;
  bool fuse_unknown_, byte_fallback_, ignore_merges_;
};

}  // namespace kf
