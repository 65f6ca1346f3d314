#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kf {

// Joins tokens' bytes into valid UTF-8. A token may hold part of a character, or a stray byte.
class TextBuilder {
 public:
  explicit TextBuilder(size_t expected_bytes) { text_.reserve(expected_bytes); }

  // Returns the whole characters that `bytes` completes. With `last`, nothing is held back.
  std::string_view add(std::string_view bytes, bool last = false);

  const std::string& text() const { return text_; }

 private:
  void replace_held();

  std::string text_, held_;
};

struct Report {
  std::vector<int32_t> prompt_ids, output_ids;
  std::string text;
  const char* stop = "steps";  // or "eos", or "context"
  double prefill_seconds = 0, decode_seconds = 0;
  int64_t decode_steps = 0, cpu_threads = 0;
  uint64_t seed = 0;
};

// One object, on standard output.
void print_json(const Report& report);

// One line, on standard error.
void print_summary(const Report& report);

}  // namespace kf
