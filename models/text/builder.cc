#include "models/text/builder.h"

#include <algorithm>

#include "models/runtime/error.h"
#include "models/text/tokenizer/text.h"

namespace kf {
namespace {

// Whether `start` is a character, or more bytes could make it one.
bool could_be_character(std::string_view start) {
  if (start.size() == 1) {
    const unsigned char lead = start[0];
    return lead < 0x80 || (lead >= 0xc2 && lead <= 0xf4);
  }
  // Only the second byte's range depends on the first.
  return character_size(std::string(start) + "\x80\x80") >= start.size();
}

}  // namespace

TextBuilder::TextBuilder(std::vector<std::string> stops) : stops_(std::move(stops)) {
  for (std::string_view stop : stops_) {
    if (stop.empty()) fail("a stop string is empty");
    if (made_valid(stop) != stop) fail("a stop string is not valid UTF-8");
  }
  text_.reserve(1024);
}

std::string_view TextBuilder::add(std::string_view bytes, bool last) {
  if (stopped_) return "";
  text_.erase(0, returned_);
  for (char byte : bytes) {
    if (!could_be_character(partial_ + byte)) replace_partial();
    partial_ += byte;
    if (!could_be_character(partial_)) replace_partial();
    if (character_size(partial_) > 0) text_ += partial_, partial_.clear();
  }
  if (last) replace_partial();
  returned_ = certain_bytes(last);
  return std::string_view(text_).substr(0, returned_);
}

void TextBuilder::replace_partial() {
  if (!partial_.empty()) text_ += kReplacement;
  partial_.clear();
}

// Up to the first stop string, or else to what may yet become one.
size_t TextBuilder::certain_bytes(bool last) {
  size_t end = text_.size();
  for (const std::string& stop : stops_) end = std::min(end, text_.find(stop));
  stopped_ = end < text_.size();
  for (size_t at = 0; at < end && !stopped_ && !last; at++) {
    const std::string_view rest = std::string_view(text_).substr(at);
    for (std::string_view stop : stops_) {
      if (stop.substr(0, rest.size()) == rest) return at;
    }
  }
  return end;
}

}  // namespace kf
