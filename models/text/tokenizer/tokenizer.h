#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "models/text/tokenizer/added.h"
#include "models/text/tokenizer/bert.h"
#include "models/text/tokenizer/bpe.h"
#include "models/text/tokenizer/decoder.h"
#include "models/text/tokenizer/stages.h"

namespace kf {

// Gives the tokens that Hugging Face's `tokenizers` gives for the same tokenizer.json. As in
// `transformers`, only the caller decides the length: the file's "padding" and "max_length" are
// what was last used before it was saved.
class Tokenizer {
 public:
  using Model = std::variant<Bpe, bert::WordPiece>;

  // `path` is the file, or a folder that holds it.
  explicit Tokenizer(const std::string& path);

  // With the tokens that go around every text, and without.
  std::vector<int32_t> encode(std::string_view text) const { return framed(encode_bare(text)); }
  std::vector<int32_t> encode_bare(std::string_view text) const;

  std::vector<int32_t> framed(std::vector<int32_t> tokens) const;
  size_t frame_size() const { return frame_.before.size() + frame_.after.size(); }

  // Whether the file's "truncation" keeps the end of a text, and not its start.
  bool truncates_left() const { return truncates_left_; }

  std::string decode(const std::vector<int32_t>& tokens) const;

  // The bytes that a token adds to a text.
  std::string_view piece(int32_t token) const;

 private:
  struct Shown {
    std::string spelling, piece;
  };

  explicit Tokenizer(const JsonFile& file);
  void read_added(const Json& added);
  void show(int32_t token, std::optional<std::string> spelling);
  const Shown* shown(int32_t token) const;
  void encode_words(std::string_view text, bool first, std::vector<int32_t>& tokens) const;

  std::vector<Rewrite> normalizer_;
  std::vector<Split> splits_;
  Model model_;
  Frame frame_;
  Decoder decoder_;
  bool truncates_left_;
  AddedTokens raw_added_, normalised_added_;  // found before, and after, normalising
  std::vector<std::optional<Shown>> shown_;   // A special token shows nothing.
};

}  // namespace kf
