#include "models/text/tokenizer/decoder.h"

#include <charconv>

#include "models/text/tokenizer/text.h"

namespace kf {
namespace {

using Spellings = Decoder::Spellings;

// The spaces that WordPiece's "cleanup" takes out of each token.
constexpr std::pair<const char*, const char*> kCleanups[] = {
    {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
    {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
    {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};

void fuse(Spellings& tokens, bool = true) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens.assign(1, std::move(text));
}

void unspell(Spellings& tokens, bool is_whole) {
  for (std::string& token : tokens) token = unspell_bytes(token);
  fuse(tokens);
  if (is_whole) tokens[0] = made_valid(tokens[0]);
}

// Appends the byte, if the token is like "<0x41>".
bool read_byte(std::string_view token, std::string& bytes) {
  uint8_t byte;
  if (token.size() != 6 || token.substr(0, 3) != "<0x" || token[5] != '>') return false;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return false;
  bytes += byte;
  return true;
}

// A run of bytes that is not all valid becomes one U+FFFD for each.
void gather_bytes(Spellings& tokens, bool is_whole) {
  Spellings result;
  for (size_t i = 0; i < tokens.size();) {
    std::string bytes;
    while (i < tokens.size() && read_byte(tokens[i], bytes)) i++;
    if (bytes.empty()) {
      result.push_back(std::move(tokens[i++]));
    } else if (is_whole && made_valid(bytes) != bytes) {
      result.insert(result.end(), bytes.size(), std::string(kReplacement));
    } else {
      result.push_back(bytes);
    }
  }
  tokens.swap(result);
}

// A step from change(token, whether it starts the text).
template <class Change>
auto each(Change change) {
  return [=](Spellings& tokens, bool is_whole) {
    for (size_t i = 0; i < tokens.size(); i++) tokens[i] = change(tokens[i], is_whole && i == 0);
  };
}

auto joining_words(const std::string& continuation, bool cleanup) {
  return each([=](std::string token, bool first) {
    if (!first)
      token = token.rfind(continuation, 0) ? " " + token : token.substr(continuation.size());
    if (!cleanup) return token;
    for (const auto& [from, to] : kCleanups) token = replaced(token, from, to);
    return token;
  });
}

// After Fuse there is one token, so this trims only the ends of a whole text.
auto stripping(const Json& part) {
  const std::string mark = not_empty(part["content"]);
  const int64_t start = part["start"].integer(0, INT64_MAX),
                stop = part["stop"].integer(0, INT64_MAX);
  return each([=](std::string_view text, bool is_whole) {
    for (int64_t i = 0; is_whole && i < start && text.rfind(mark, 0) == 0; i++) {
      text.remove_prefix(mark.size());
    }
    for (int64_t i = 0; is_whole && i < stop && text.size() >= mark.size(); i++) {
      if (text.substr(text.size() - mark.size()) != mark) break;
      text.remove_suffix(mark.size());
    }
    return std::string(text);
  });
}

}  // namespace

Decoder::Decoder(const Json& decoder) {
  if (decoder.is_null()) {
    steps_.push_back(
        each([](const std::string& token, bool first) { return first ? token : " " + token; }));
  }
  bool fused = false;
  for (const Json& part : flattened(decoder, "decoders")) {
    const std::string_view type = part["type"].text();
    if (type == "ByteLevel") {
      steps_.push_back(unspell);
      spells_bytes_ = true;
    } else if (type == "ByteFallback") {
      steps_.push_back(gather_bytes);
    } else if (type == "Replace") {
      steps_.push_back(each(
          [rewrite = read_replace(part)](std::string_view token, bool) { return rewrite(token); }));
    } else if (type == "Metaspace") {
      const Json scheme = part["prepend_scheme"];
      const bool prepended =
          part["add_prefix_space"].flag(true) && (scheme.is_null() || scheme.text() != "never");
      steps_.push_back(
          each([=, mark = not_empty(part["replacement"])](std::string_view token, bool first) {
            return replaced(token, mark, first && prepended ? "" : " ");
          }));
    } else if (type == "WordPiece") {
      steps_.push_back(
          joining_words(std::string(part["prefix"].text()), part["cleanup"].flag(true)));
    } else if (type == "Fuse") {
      steps_.push_back(fuse);
      fused = true;
    } else if (type == "Strip" && fused) {
      steps_.push_back(stripping(part));
    } else {
      refuse_type(decoder, part);
    }
  }
}

std::string Decoder::spelling(const std::string& text) const {
  return spells_bytes_ ? spell_bytes(text) : text;
}

std::string Decoder::run(Spellings tokens, bool is_whole) const {
  for (const auto& step : steps_) step(tokens, is_whole);
  fuse(tokens);
  return std::move(tokens[0]);
}

}  // namespace kf
