#pragma once

#include "models/text/tokenizer/stages.h"

namespace kf {

// The "decoder" of a tokenizer.json: from the spellings of tokens to text.
class Decoder {
 public:
  using Spellings = std::vector<std::string>;

  explicit Decoder(const Json& decoder);

  std::string whole_text(Spellings tokens) const { return run(std::move(tokens), true); }

  // What one adds in the middle of a text, which may be part of a character.
  std::string piece(const std::string& token) const { return run({token}, false); }

  // The spelling that decodes to an added token's text.
  std::string spelling(const std::string& text) const;

 private:
  std::string run(Spellings tokens, bool is_whole) const;

  std::vector<std::function<void(Spellings& tokens, bool is_whole)>> steps_;
  bool spells_bytes_ = false;
};

}  // namespace kf
