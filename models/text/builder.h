#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kf {

// Joins tokens' bytes into valid UTF-8, which ends before the first of some stop strings. A token
// may hold part of a character, or a stray byte.
class TextBuilder {
 public:
  explicit TextBuilder(std::vector<std::string> stops);

  // Returns the text that has become certain. It lasts until the next call. With `last`, nothing
  // is held back.
  std::string_view add(std::string_view bytes, bool last);

  bool stopped() const { return stopped_; }

 private:
  void replace_partial();
  size_t certain_bytes(bool last);

  std::vector<std::string> stops_;
  std::string text_;     // whole characters
  std::string partial_;  // the start of the next one
  size_t returned_ = 0;  // bytes of the text
  bool stopped_ = false;
};

}  // namespace kf
