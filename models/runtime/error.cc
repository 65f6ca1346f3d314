#include "models/runtime/error.h"

#include <cstdarg>
#include <cstdio>

namespace kf {

void fail(const char* format, ...) {
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  for (char* c = text; *c; c++) {
    if (static_cast<unsigned char>(*c) < ' ') *c = ' ';
  }
  throw Error(text);
}

std::string quoted(std::string_view text) {
  size_t end = 120;
  if (text.size() <= end) return '"' + std::string(text) + '"';
  while (end > 0 && (text[end] & 0xc0) == 0x80) end--;  // Keep whole UTF-8 characters.
  return '"' + std::string(text.substr(0, end)) + "...\"";
}

std::string describe(const std::vector<int64_t>& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace kf
