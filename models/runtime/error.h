#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace kf {

// A mistake that the user can mend. Its text is one line.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws an Error, formatted as by printf. Control characters in it become spaces.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

// For a message: the start of `text` in quotes, and a shape in brackets.
std::string quoted(std::string_view text);
std::string describe(const std::vector<int64_t>& shape);

}  // namespace kf
