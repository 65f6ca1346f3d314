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
  for (unsigned char byte : bytes) {
    uint8_t character[4];
    const auto size = utf8proc_encode_char(kAlphabet.code[byte], character);
    text.append(reinterpret_cast<char*>(character), size);
  }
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
