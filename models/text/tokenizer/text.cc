#include "models/text/tokenizer/text.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "models/runtime/error.h"

namespace kf {
namespace {

// Printable Latin-1 bytes stand for themselves. The 68 others take the code points from 256 on.
struct Alphabet {
  static constexpr int kEnd = 256 + 68;
  int code[256] = {}, byte[kEnd] = {};

  constexpr Alphabet() {
    for (int& value : byte) value = -1;
    for (int value = 0, spare = 256; value < 256; value++) {
      const bool printable = (value > 0x20 && value < 0x7f) || (value > 0xa0 && value != 0xad);
      code[value] = printable ? value : spare++;
      byte[code[value]] = value;
    }
  }
};

constexpr Alphabet kAlphabet;

const uint8_t* unsigned_data(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

}  // namespace

size_t character_size(std::string_view text) {
  if (!text.empty() && unsigned_data(text)[0] < 0x80) return 1;
  utf8proc_int32_t code;
  const auto size = utf8proc_iterate(unsigned_data(text), text.size(), &code);
  return size > 0 ? size : 0;
}

void require_utf8(std::string_view text) {
  for (size_t at = 0, size; at < text.size(); at += size) {
    size = character_size(text.substr(at));
    if (size == 0) fail("the text is not valid UTF-8 at byte %zu", at);
  }
}

int32_t take_character(std::string_view& text) {
  utf8proc_int32_t code = unsigned_data(text)[0];
  text.remove_prefix(code < 0x80 ? 1 : utf8proc_iterate(unsigned_data(text), text.size(), &code));
  return code;
}

void append_character(std::string& text, int32_t character) {
  if (character < 0x80) return text.push_back(character);
  uint8_t bytes[4];
  text.append(reinterpret_cast<char*>(bytes), utf8proc_encode_char(character, bytes));
}

bool is_space(int32_t character) {
  if (character < 0xa0)
    return character == ' ' || (character >= 9 && character <= 13) || character == 0x85;
  const utf8proc_category_t category = utf8proc_category(character);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string made_valid(std::string_view bytes) {
  // Of two bytes or more. Past the second, any continuation byte will do.
  auto is_start = [](std::string_view start) {
    return character_size(std::string(start) + "\x80\x80") > start.size();
  };
  std::string text;
  for (size_t size; !bytes.empty(); bytes.remove_prefix(size)) {
    size = character_size(bytes);
    text += size ? bytes.substr(0, size) : kReplacement;
    if (size) continue;
    for (size = 1; size < bytes.size() && is_start(bytes.substr(0, size + 1));) size++;
  }
  return text;
}

std::string lowercased(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const int32_t character = take_character(text);
    append_character(result, utf8proc_tolower(character));
    if (character == 0x130) append_character(result, 0x307);  // İ keeps its dot.
  }
  return result;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at; (at = text.find(from)) != text.npos; text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

std::string normalised(std::string_view text, UnicodeForm form) {
  const bool compose = form == UnicodeForm::kNFC || form == UnicodeForm::kNFKC;
  const bool compatible = form == UnicodeForm::kNFKC || form == UnicodeForm::kNFKD;
  const int options = UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (compatible ? UTF8PROC_COMPAT : 0);
  uint8_t* result = nullptr;
  const auto size = utf8proc_map(unsigned_data(text), text.size(), &result,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, free);
  if (size < 0) fail("the text cannot be normalised: %s", utf8proc_errmsg(size));
  return {reinterpret_cast<char*>(result), static_cast<size_t>(size)};
}

std::string spell_bytes(std::string_view bytes) {
  std::string text;
  for (unsigned char byte : bytes) append_character(text, kAlphabet.code[byte]);
  return text;
}

std::string unspell_bytes(std::string_view text) {
  std::string bytes;
  for (std::string_view rest = text; !rest.empty();) {
    utf8proc_int32_t code;
    const auto size = utf8proc_iterate(unsigned_data(rest), rest.size(), &code);
    if (size < 1 || code >= Alphabet::kEnd || kAlphabet.byte[code] < 0) return std::string(text);
    bytes += static_cast<char>(kAlphabet.byte[code]);
    rest.remove_prefix(size);
  }
  return bytes;
}

}  // namespace kf
