#include "models/text/tokenizer/tokenizer.h"

#include "models/runtime/error.h"
#include "models/runtime/file.h"
#include "models/text/tokenizer/text.h"

namespace kf {
namespace {

constexpr size_t kMaxText = 1 << 26;

std::string rewritten(const std::vector<Rewrite>& rewrites, std::string_view text) {
  std::string result(text);
  for (const Rewrite& rewrite : rewrites) result = rewrite(result);
  return result;
}

std::string find_file(const std::string& path) {
  const std::string file = is_folder(path) ? path + "/tokenizer.json" : path;
  if (file != path && !exists(file)) fail("%s has no tokenizer.json", path.c_str());
  return file;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& path) : Tokenizer(JsonFile(find_file(path))) {}

Tokenizer::Tokenizer(const JsonFile& file)
    : normalizer_(read_normalizer(file["normalizer"])),
      splits_(read_splits(file)),
      model_(file["model"]),
      frame_(read_post_processor(file["post_processor"])) {
  if (const Json version = file["version"]; !version.is_null()) {
    if (version.text() != "1.0" && version.text() != "2.0") version.refuse("must be 1.0 or 2.0");
  }
  const std::vector<Rewrite> decoder = read_decoder(file["decoder"]);
  const Json vocabulary = file["model"]["vocab"];
  pieces_.reserve(vocabulary.size() + file["added_tokens"].size());
  for (size_t i = 0; i < vocabulary.size(); i++) {
    const Json token = vocabulary.at(i);
    set_piece(token.integer(0, kMaxToken), rewritten(decoder, token.key()));
  }
  for (size_t i = 0; i < file["added_tokens"].size(); i++) {
    read_added(file["added_tokens"].at(i), decoder);
  }
}

void Tokenizer::read_added(const Json& added, const std::vector<Rewrite>& decoder) {
  for (const char* option : {"single_word", "lstrip", "rstrip", "control"}) {
    if (added[option].flag(false)) added[option].refuse("is not supported for an added token");
  }
  const int32_t token = added["id"].integer(0, kMaxToken);
  const bool special = added["special"].flag(false), late = added["normalized"].flag(!special);
  const std::string_view content = added["content"].text();
  const std::string text = late ? rewritten(normalizer_, content) : std::string(content);
  if (!text.empty()) (late ? normalised_added_ : raw_added_).push_back({text, token});
  set_piece(token, special ? "" : rewritten(decoder, text));
}

void Tokenizer::set_piece(int32_t token, const std::string& bytes) {
  if (static_cast<size_t>(token) >= pieces_.size()) pieces_.resize(token + 1);
  pieces_[token] = bytes;
}

std::string_view Tokenizer::piece(int32_t token) const {
  if (token < 0 || static_cast<size_t>(token) >= pieces_.size()) return "";
  return pieces_[token];
}

// Takes out added tokens, leftmost and then longest, and hands on the text between them.
void Tokenizer::split_added(const std::vector<Added>& added, std::string_view text,
                            std::vector<int32_t>& tokens, const Encode& between) {
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const Added* longest = nullptr;
    for (const Added& one : added) {
      const bool longer = !longest || one.text.size() > longest->text.size();
      if (one.text[0] == text[at] && longer && text.substr(at, one.text.size()) == one.text) {
        longest = &one;
      }
    }
    if (!longest) {
      at++;
      continue;
    }
    if (at > done) between(text.substr(done, at - done), done == 0);
    tokens.push_back(longest->token);
    done = at += longest->text.size();
  }
  if (done < text.size()) between(text.substr(done), done == 0);
}

void Tokenizer::encode_words(std::string_view text, bool first,
                             std::vector<int32_t>& tokens) const {
  std::vector<std::string> words = {std::string(text)};
  for (const Split& split : splits_) {
    std::vector<std::string> finer;
    for (size_t i = 0; i < words.size(); i++) split(words[i], first && i == 0, finer);
    words.swap(finer);
  }
  for (const std::string& word : words) model_.encode(word, tokens);
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  if (text.size() > kMaxText) fail("the text is too long to tokenise: the limit is 64 MiB");
  for (size_t at = 0, size; at < text.size(); at += size) {
    size = character_size(text.substr(at));
    if (size == 0) fail("the text is not valid UTF-8 at byte %zu", at);
  }
  std::vector<int32_t> tokens = frame_.before;
  split_added(raw_added_, text, tokens, [&](std::string_view raw, bool starts_text) {
    split_added(normalised_added_, rewritten(normalizer_, raw), tokens,
                [&](std::string_view plain, bool starts_stretch) {
                  encode_words(plain, starts_text && starts_stretch, tokens);
                });
  });
  tokens.insert(tokens.end(), frame_.after.begin(), frame_.after.end());
  return tokens;
}

}  // namespace kf
