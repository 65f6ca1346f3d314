#pragma once

#include <functional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "models/runtime/json.h"

namespace kf {

// Tokens that are taken out of a text before it is cut into words.
class AddedTokens {
 public:
  // `first` says that the stretch starts the text.
  using Between = std::function<void(std::string_view stretch, bool first)>;

  // `entry` is one of "added_tokens", and `text` is how it will be spelled.
  void add(const std::string& text, const Json& entry);

  // Appends those in `text`, leftmost and then longest, and hands on the text between them.
  void split(std::string_view text, std::vector<int32_t>& tokens, const Between& between) const;

 private:
  struct Added {
    int32_t token;
    size_t size;
    bool single_word, takes_spaces_before, takes_spaces_after;
  };

  const Added* starting(std::string_view text) const;

  std::unordered_map<std::string, Added> by_text_;
  std::set<size_t, std::greater<>> sizes_[256];  // of those with each first byte
};

}  // namespace kf
