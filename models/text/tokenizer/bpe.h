#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "models/runtime/json.h"

namespace kf {

constexpr int32_t kMaxToken = 1 << 24;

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

  int32_t find(const std::string& text) const;  // -1 if it is no token
  const Merge* find_merge(int32_t left, int32_t right) const;
  void read_merges(const Json& merges);
  std::vector<int32_t> characters(const std::string& word) const;

  std::unordered_map<std::string, int32_t> vocabulary_;
  std::unordered_map<uint64_t, Merge> merges_;
  int32_t unknown_ = -1;
  bool fuse_unknown_, byte_fallback_, ignore_merges_;
};

}  // namespace kf
