#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/text/tokenizer/bpe.h"
#include "models/text/tokenizer/stages.h"

namespace kf {

// Gives the tokens that Hugging Face's `tokenizers` gives for the same tokenizer.json.
class Tokenizer {
 public:
  // `path` is the file, or a folder that holds it.
  explicit Tokenizer(const std::string& path);

  std::vector<int32_t> encode(std::string_view text) const;

  // The bytes that a token adds to a text.
  std::string_view piece(int32_t token) const;

 private:
  struct Added {
    std::string text;
    int32_t token;
  };
  using Encode = std::function<void(std::string_view text, bool first)>;

  explicit Tokenizer(const JsonFile& file);
  void read_added(const Json& added, const std::vector<Rewrite>& decoder);
  void set_piece(int32_t token, const std::string& bytes);
  static void split_added(const std::vector<Added>& added, std::string_view text,
                          std::vector<int32_t>& tokens, const Encode& between);
  void encode_words(std::string_view text, bool first, std::vector<int32_t>& tokens) const;

  std::vector<Rewrite> normalizer_;
  std::vector<Split> splits_;
  Bpe model_;
  Frame frame_;
  std::vector<Added> raw_added_, normalised_added_;  // found before, and after, normalising
  std::vector<std::string> pieces_;
};

}  // namespace kf
