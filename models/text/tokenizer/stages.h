// The parts of a tokenizer.json around its model. Each reader refuses a type that it does not know.
//
// Version 2.0 of the format moves Metaspace and the prefix space from "pre_tokenizer" to
// "piece_normalizer", and the spelling of bytes to the model. Both versions are read.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/runtime/json.h"

namespace kf {

// Rewrites a stretch of text, or the spelling of one token.
using Rewrite = std::function<std::string(std::string_view)>;

// Appends the words of a stretch of text. `first` says that it starts the whole text.
using Split =
    std::function<void(std::string_view text, bool first, std::vector<std::string>& words)>;

// The tokens that go around every text.
struct Frame {
  std::vector<int32_t> before, after;
};

std::vector<Rewrite> read_normalizer(const Json& normalizer);
std::vector<Split> read_splits(const JsonFile& file);
Frame read_post_processor(const Json& post_processor);

// For the readers. A stage's parts in order, with each "Sequence" opened; `list` names its members.
std::vector<Json> flattened(const Json& stage, const char* list, int depth = 0);
[[noreturn]] void refuse_type(const Json& stage, const Json& part);
std::string not_empty(const Json& value);
Rewrite read_replace(const Json& part);

}  // namespace kf
