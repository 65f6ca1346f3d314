// The parts of BERT's tokenizer.
#pragma once

#include "models/text/tokenizer/stages.h"
#include "models/text/tokenizer/vocabulary.h"

namespace kf::bert {

Rewrite read_normalizer(const Json& part);

// Words end at spaces, and each punctuation mark is one.
void split(std::string_view text, bool first, std::vector<std::string>& words);

// A word is its longest start that is a token, and then the longest continuations.
class WordPiece {
 public:
  explicit WordPiece(const Json& model);

  // Appends a word's tokens.
  void encode(const std::string& word, std::vector<int32_t>& tokens) const;

 private:
  bool spell(std::string_view word, std::vector<int32_t>& tokens) const;

  Vocabulary vocabulary_;
  std::string continuation_;
  int64_t most_characters_;
};

}  // namespace kf::bert
