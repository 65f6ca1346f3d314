// UTF-8, through utf8proc.
#pragma once

#include <string>
#include <string_view>

namespace kf {

// The size of the character that starts `text`, or 0 if its bytes are invalid or incomplete.
size_t character_size(std::string_view text);

std::string replaced(std::string_view text, std::string_view from, std::string_view to);

enum class UnicodeForm { kNFC, kNFD, kNFKC, kNFKD };
std::string normalised(std::string_view text, UnicodeForm form);

// Byte-level tokenizers spell each byte as one printable character.
std::string spell_bytes(std::string_view bytes);

// The reverse. Text with a character outside that alphabet stands for itself.
std::string unspell_bytes(std::string_view text);

}  // namespace kf
