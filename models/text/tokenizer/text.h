// UTF-8, through utf8proc.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kf {

constexpr std::string_view kReplacement = "\uFFFD";

// The size of the character that starts `text`, or 0 if its bytes are invalid or incomplete.
size_t character_size(std::string_view text);

void require_utf8(std::string_view text);

// Takes the first character off `text`, which must be valid and not empty.
int32_t take_character(std::string_view& text);
void append_character(std::string& text, int32_t character);

// Unicode's White_Space.
bool is_space(int32_t character);

// With U+FFFD for each longest start of a character that is not a whole one.
std::string made_valid(std::string_view bytes);

// Character by character, so a final sigma is like any other.
std::string lowercased(std::string_view text);

std::string replaced(std::string_view text, std::string_view from, std::string_view to);

enum class UnicodeForm { kNFC, kNFD, kNFKC, kNFKD };
std::string normalised(std::string_view text, UnicodeForm form);

// Byte-level tokenizers spell each byte as one printable character.
std::string spell_bytes(std::string_view bytes);

// The reverse. Text with a character outside that alphabet stands for itself.
std::string unspell_bytes(std::string_view text);

}  // namespace kf
