#include "models/text/tokenizer/added.h"

#include "models/text/tokenizer/regex.h"
#include "models/text/tokenizer/text.h"
#include "models/text/tokenizer/vocabulary.h"

namespace kf {
namespace {

// Both are empty if `text` is.
std::string_view first_character(std::string_view text) {
  return text.substr(0, character_size(text));
}

std::string_view last_character(std::string_view text) {
  size_t at = text.size();
  while (at > 0 && (text[--at] & 0xc0) == 0x80) continue;
  return text.substr(at);
}

bool is_blank(std::string_view character) {
  return !character.empty() && is_space(take_character(character));
}

bool is_of_a_word(std::string_view character) {
  static const Regex word(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return !character.empty() && word.cut(character)[0].is_match;
}

}  // namespace

void AddedTokens::add(const std::string& text, const Json& entry) {
  if (text.empty()) return;
  const int32_t token = entry["id"].integer(0, kMaxToken);
  by_text_.emplace(text, Added{token, text.size(), entry["single_word"].flag(false),
                               entry["lstrip"].flag(false), entry["rstrip"].flag(false)});
  sizes_[uint8_t(text[0])].insert(text.size());
}

const AddedTokens::Added* AddedTokens::starting(std::string_view text) const {
  for (size_t size : sizes_[uint8_t(text[0])]) {
    if (size > text.size()) continue;
    const auto found = by_text_.find(std::string(text.substr(0, size)));
    if (found != by_text_.end()) return &found->second;
  }
  return nullptr;
}

void AddedTokens::split(std::string_view text, std::vector<int32_t>& tokens,
                        const Between& between) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const Added* added = starting(text.substr(at));
    std::string_view before = text.substr(0, at);
    at += added ? added->size : 1;
    if (!added) continue;
    std::string_view after = text.substr(at);
    if (added->single_word &&
        (is_of_a_word(last_character(before)) || is_of_a_word(first_character(after)))) {
      continue;
    }
    while (added->takes_spaces_before && before.size() > done && is_blank(last_character(before))) {
      before.remove_suffix(last_character(before).size());
    }
    while (added->takes_spaces_after && is_blank(first_character(after))) take_character(after);
    if (before.size() > done) between(before.substr(done), done == 0);
    tokens.push_back(added->token);
    done = text.size() - after.size();
  }
  if (done < text.size()) between(text.substr(done), done == 0);
}

}  // namespace kf
