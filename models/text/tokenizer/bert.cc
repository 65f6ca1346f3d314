#include "models/text/tokenizer/bert.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

#include "models/text/tokenizer/bert_classes.h"
#include "models/text/tokenizer/text.h"

namespace kf::bert {
namespace {

template <size_t kCount>
bool is_in(const Range (&ranges)[kCount], int32_t character) {
  if (character < ranges[0].first) return false;
  const Range* found = std::partition_point(ranges, ranges + kCount,
                                            [=](Range range) { return range.last < character; });
  return found != ranges + kCount && found->first <= character;
}

// ASCII's symbols count too.
bool is_punctuation(int32_t character) {
  if (character < 0x80) return std::ispunct(character);
  const utf8proc_category_t kind = utf8proc_category(character);
  return kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_PO;
}

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

std::string spaced(std::string_view text, bool clean, bool ideographs_apart) {
  std::string result;
  while (!text.empty()) {
    const int32_t character = take_character(text);
    if (clean && is_in(kDropped, character)) continue;
    const bool apart = ideographs_apart && is_in(kIdeographs, character);
    result.append(apart, ' ');
    append_character(result, clean && is_space(character) ? ' ' : character);
    result.append(apart, ' ');
  }
  return result;
}

std::string without_accents(const std::string& text) {
  if (std::all_of(text.begin(), text.end(), [](uint8_t byte) { return byte < 0x80; })) return text;
  const std::string decomposed = normalised(text, UnicodeForm::kNFD);
  std::string result;
  for (std::string_view rest = decomposed; !rest.empty();) {
    const int32_t character = take_character(rest);
    if (!is_in(kAccents, character)) append_character(result, character);
  }
  return result;
}

}  // namespace

Rewrite read_normalizer(const Json& part) {
  const bool clean = part["clean_text"].flag(true), apart = part["handle_chinese_chars"].flag(true);
  const bool lower = part["lowercase"].flag(true), plain = part["strip_accents"].flag(lower);
  return [=](std::string_view text) {
    std::string result = spaced(text, clean, apart);
    if (plain) result = without_accents(result);
    return lower ? lowercased(result) : result;
  };
}

void split(std::string_view text, bool, std::vector<std::string>& words) {
  for (bool in_word = false; !text.empty();) {
    const int32_t character = take_character(text);
    const bool is_gap = is_space(character), is_letter = !is_gap && !is_punctuation(character);
    if (!is_gap)
      append_character(in_word && is_letter ? words.back() : words.emplace_back(), character);
    in_word = is_letter;
  }
}

WordPiece::WordPiece(const Json& model)
    : vocabulary_(model),
      continuation_(model["continuing_subword_prefix"].text()),
      most_characters_(model["max_input_chars_per_word"].integer(0, INT64_MAX)) {
  if (vocabulary_.unknown() < 0) model["unk_token"].refuse("must name a token");
}

void WordPiece::encode(const std::string& word, std::vector<int32_t>& tokens) const {
  const size_t before = tokens.size();
  const int64_t characters = std::count_if(word.begin(), word.end(), starts_character);
  if (characters <= most_characters_ && spell(word, tokens)) return;
  tokens.resize(before);
  tokens.push_back(vocabulary_.unknown());
}

bool WordPiece::spell(std::string_view word, std::vector<int32_t>& tokens) const {
  // A token is whole characters, so none matches a part that ends inside one.
  for (std::string_view prefix; !word.empty(); prefix = continuation_) {
    std::string part = std::string(prefix).append(word);
    while (part.size() > prefix.size() && vocabulary_.find(part) < 0) part.pop_back();
    if (part.size() == prefix.size()) return false;
    tokens.push_back(vocabulary_.find(part));
    word.remove_prefix(part.size() - prefix.size());
  }
  return true;
}

}  // namespace kf::bert
