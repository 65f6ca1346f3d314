#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kf {

// A pattern from a tokenizer.json, run by PCRE2.
class Regex {
 public:
  explicit Regex(std::string_view pattern);

  // A pattern that matches only `text`.
  static std::string escape(std::string_view text);

  struct Stretch {
    std::string_view text;
    bool is_match;
  };

  // The matches in `text`, which must be valid UTF-8, and the stretches between them.
  std::vector<Stretch> cut(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace kf
