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

Tokenizer::Model read_model(const Json& model) {
  // Old files leave the type out.
  const char* implied = model["max_input_chars_per_word"].is_null() ? "BPE" : "WordPiece";
  const std::string_view type = model["type"].is_null() ? implied : model["type"].text();
  if (type == "BPE") return Bpe(model);
  if (type == "WordPiece") return bert::WordPiece(model);
  model.refuse("has the unsupported type " + quoted(type) +
               "; only BPE and WordPiece are supported");
}

}  // namespace

Tokenizer::Tokenizer(const std::string& path) : Tokenizer(JsonFile(find_file(path))) {}

Tokenizer::Tokenizer(const JsonFile& file)
    : normalizer_(read_normalizer(file["normalizer"])),
      splits_(read_splits(file)),
      model_(read_model(file["model"])),
      frame_(read_post_processor(file["post_processor"])),
      decoder_(file["decoder"]) {
  if (const Json version = file["version"]; !version.is_null()) {
    if (version.text() != "1.0" && version.text() != "2.0") version.refuse("must be 1.0 or 2.0");
  }
  const Json direction = file["truncation"]["direction"], vocabulary = file["model"]["vocab"];
  truncates_left_ = !direction.is_null() && direction.text() == "Left";
  shown_.reserve(vocabulary.size() + file["added_tokens"].size());
  for (size_t i = 0; i < vocabulary.size(); i++) {
    const Json token = vocabulary.at(i);
    show(token.integer(0, kMaxToken), std::string(token.key()));
  }
  for (size_t i = 0; i < file["added_tokens"].size(); i++) read_added(file["added_tokens"].at(i));
}

void Tokenizer::read_added(const Json& added) {
  if (added["control"].flag(false)) added["control"].refuse("is not supported for an added token");
  const bool special = added["special"].flag(false), late = added["normalized"].flag(!special);
  const std::string_view content = added["content"].text();
  const std::string text = late ? rewritten(normalizer_, content) : std::string(content);
  (late ? normalised_added_ : raw_added_).add(text, added);
  show(added["id"].integer(0, kMaxToken),
       special ? std::nullopt : std::optional(decoder_.spelling(text)));
}

void Tokenizer::show(int32_t token, std::optional<std::string> spelling) {
  if (static_cast<size_t>(token) >= shown_.size()) shown_.resize(token + 1);
  shown_[token].reset();
  if (spelling) shown_[token] = {*spelling, decoder_.piece(*spelling)};
}

const Tokenizer::Shown* Tokenizer::shown(int32_t token) const {
  return static_cast<size_t>(token) < shown_.size() && shown_[token] ? &*shown_[token] : nullptr;
}

std::string_view Tokenizer::piece(int32_t token) const {
  return shown(token) ? std::string_view(shown(token)->piece) : "";
}

std::string Tokenizer::decode(const std::vector<int32_t>& tokens) const {
  Decoder::Spellings spellings;
  for (int32_t token : tokens) {
    if (shown(token)) spellings.push_back(shown(token)->spelling);
  }
  return decoder_.whole_text(std::move(spellings));
}

void Tokenizer::encode_words(std::string_view text, bool first,
                             std::vector<int32_t>& tokens) const {
  std::vector<std::string> words = {std::string(text)};
  for (const Split& split : splits_) {
    std::vector<std::string> finer;
    for (size_t i = 0; i < words.size(); i++) split(words[i], first && i == 0, finer);
    words.swap(finer);
  }
  for (const std::string& word : words) {
    std::visit([&](const auto& model) { model.encode(word, tokens); }, model_);
  }
}

std::vector<int32_t> Tokenizer::encode_bare(std::string_view text) const {
  if (text.size() > kMaxText) fail("the text is too long to tokenise: the limit is 64 MiB");
  require_utf8(text);
  std::vector<int32_t> tokens;
  raw_added_.split(text, tokens, [&](std::string_view raw, bool starts_text) {
    normalised_added_.split(rewritten(normalizer_, raw), tokens,
                            [&](std::string_view plain, bool starts_stretch) {
                              encode_words(plain, starts_text && starts_stretch, tokens);
                            });
  });
  return tokens;
}

std::vector<int32_t> Tokenizer::framed(std::vector<int32_t> tokens) const {
  tokens.insert(tokens.begin(), frame_.before.begin(), frame_.before.end());
  tokens.insert(tokens.end(), frame_.after.begin(), frame_.after.end());
  return tokens;
}

}  // namespace kf
