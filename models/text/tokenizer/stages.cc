#include "models/text/tokenizer/stages.h"

#include <charconv>

#include "models/runtime/error.h"
#include "models/text/tokenizer/bpe.h"
#include "models/text/tokenizer/regex.h"
#include "models/text/tokenizer/text.h"

namespace kf {
namespace {

using Words = std::vector<std::string>;

constexpr char kGpt2Words[] =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// A stage's parts in order, with each "Sequence" opened; `list` names its members.
std::vector<Json> flattened(const Json& stage, const char* list, int depth = 0) {
  if (stage.is_null()) return {};
  if (stage["type"].text() != "Sequence") return {stage};
  if (depth == 16) stage.refuse("is nested too deeply");
  std::vector<Json> parts;
  for (size_t i = 0; i < stage[list].size(); i++) {
    for (const Json& part : flattened(stage[list].at(i), list, depth + 1)) parts.push_back(part);
  }
  return parts;
}

[[noreturn]] void refuse_type(const Json& stage, const Json& part) {
  stage.refuse("has a part of the unsupported type " + quoted(part["type"].text()));
}

std::string not_empty(const Json& value) {
  if (value.text().empty()) value.refuse("must not be empty");
  return std::string(value.text());
}

Rewrite replacing(const std::string& from, const std::string& to) {
  return [=](std::string_view text) { return replaced(text, from, to); };
}

Rewrite read_replace(const Json& part) {
  const Json regex = part["pattern"]["Regex"];
  if (!regex.is_null()) regex.refuse("is not supported in a Replace");
  return replacing(not_empty(part["pattern"]["String"]), std::string(part["content"].text()));
}

Split isolating(std::string_view pattern) {
  return [regex = Regex(pattern)](std::string_view text, bool, Words& words) {
    regex.isolate(text, words);
  };
}

// Puts `prefix` before each stretch that lacks it, or only before the first.
Split prefixing(const std::string& prefix, bool always) {
  return [=](std::string_view text, bool first, Words& words) {
    const bool add = (always || first) && text.substr(0, prefix.size()) != prefix;
    words.push_back(std::string(add ? prefix : "").append(text));
  };
}

Split rewriting(const Rewrite& rewrite) {
  return [=](std::string_view text, bool, Words& words) { words.push_back(rewrite(text)); };
}

// Starts a word at each `mark`.
Split cutting_before(const std::string& mark) {
  const std::string pattern = Regex::escape(mark);
  return isolating("(?s)" + pattern + "(?:(?!" + pattern + ").)*+");
}

Split read_split(const Json& part) {
  const Json behavior = part["behavior"], regex = part["pattern"]["Regex"];
  const Json literal = part["pattern"]["String"];
  const std::string_view how = behavior.is_null() ? "Isolated" : behavior.text();
  if (how == "MergedWithNext" && !literal.is_null() && !part["invert"].flag(false)) {
    return cutting_before(not_empty(literal));
  }
  if (how != "Isolated") behavior.refuse("is " + quoted(how) + ", which is not supported");
  // When both sides of every match are kept apart, "invert" changes nothing.
  if (regex.is_null()) return isolating(Regex::escape(not_empty(literal)));
  return isolating(not_empty(regex.is_object() ? regex["pattern"] : regex));
}

// Turns spaces into the part's mark, and puts one in front as `scheme` says.
void read_metaspace(const Json& part, const Json& scheme, std::vector<Split>& splits) {
  const std::string mark = not_empty(part["replacement"]);
  const std::string_view when = scheme.is_null() ? "always" : scheme.text();
  if (when != "always" && when != "first" && when != "never") scheme.refuse("is not supported");
  if (const Json spaces = part["whitespace_match"]; !spaces.is_null()) {
    if (spaces.text() != "only_space") spaces.refuse("must be \"only_space\"");
  }
  splits.push_back(rewriting(replacing(" ", mark)));
  if (when != "never" && part["add_prefix_space"].flag(true)) {
    splits.push_back(prefixing(mark, when == "always"));
  }
}

std::vector<Split> read_piece_normalizer(const Json& part) {
  std::vector<Split> splits;
  if (part.is_null()) return splits;
  if (part["type"].text() == "PrefixSpace") return {prefixing(" ", true)};
  if (part["type"].text() != "Metaspace") refuse_type(part, part);
  read_metaspace(part, part["prepend"], splits);
  return splits;
}

std::string byte_of_fallback(std::string_view token) {
  if (token.size() != 6 || token.substr(0, 3) != "<0x" || token[5] != '>')
    return std::string(token);
  uint8_t byte;
  const bool valid = std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return valid ? std::string(1, byte) : std::string(token);
}

}  // namespace

std::vector<Rewrite> read_normalizer(const Json& normalizer) {
  std::vector<Rewrite> rewrites;
  for (const Json& part : flattened(normalizer, "normalizers")) {
    const std::string_view type = part["type"].text();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      const UnicodeForm form = type == "NFC"    ? UnicodeForm::kNFC
                               : type == "NFD"  ? UnicodeForm::kNFD
                               : type == "NFKC" ? UnicodeForm::kNFKC
                                                : UnicodeForm::kNFKD;
      rewrites.push_back([=](std::string_view text) { return normalised(text, form); });
    } else if (type == "Prepend") {
      rewrites.push_back([prefix = std::string(part["prepend"].text())](std::string_view text) {
        return text.empty() ? "" : std::string(prefix).append(text);
      });
    } else if (type == "Replace") {
      rewrites.push_back(read_replace(part));
    } else {
      refuse_type(normalizer, part);
    }
  }
  return rewrites;
}

std::vector<Split> read_splits(const JsonFile& file) {
  const Json pre_tokenizer = file["pre_tokenizer"];
  std::vector<Split> splits = read_piece_normalizer(file["piece_normalizer"]);
  for (const Json& part : flattened(pre_tokenizer, "pretokenizers")) {
    const std::string_view type = part["type"].text();
    if (type == "ByteLevel") {
      if (part["add_prefix_space"].flag(true)) splits.push_back(prefixing(" ", true));
      if (part["use_regex"].flag(true)) splits.push_back(isolating(kGpt2Words));
      splits.push_back(rewriting(spell_bytes));
    } else if (type == "Digits") {
      splits.push_back(isolating(part["individual_digits"].flag(false) ? "\\p{N}" : "\\p{N}+"));
    } else if (type == "Split") {
      splits.push_back(read_split(part));
    } else if (type == "Metaspace") {
      read_metaspace(part, part["prepend_scheme"], splits);
      if (part["split"].flag(true))
        splits.push_back(cutting_before(not_empty(part["replacement"])));
    } else {
      refuse_type(pre_tokenizer, part);
    }
  }
  if (file["model"]["byte_level"].flag(false)) splits.push_back(rewriting(spell_bytes));
  return splits;
}

Frame read_post_processor(const Json& post_processor) {
  Frame frame;
  for (const Json& part : flattened(post_processor, "processors")) {
    if (part["type"].text() == "ByteLevel") continue;  // It changes only offsets.
    if (part["type"].text() != "TemplateProcessing") refuse_type(post_processor, part);
    std::vector<int32_t> before, *side = &before;
    for (size_t i = 0; i < part["single"].size(); i++) {
      const Json item = part["single"].at(i), special = item["SpecialToken"];
      if (!item["Sequence"].is_null() || !item["seq"].is_null()) {
        side = &frame.after;
        continue;
      }
      const Json ids =
          (special.is_null() ? item : part["special_tokens"][special["id"].text()])["ids"];
      if (!ids.is_array()) ids.refuse("must be an array");
      for (size_t j = 0; j < ids.size(); j++) side->push_back(ids.at(j).integer(0, kMaxToken));
    }
    frame.before.insert(frame.before.begin(), before.begin(), before.end());
  }
  return frame;
}

std::vector<Rewrite> read_decoder(const Json& decoder) {
  std::vector<Rewrite> rewrites;
  bool fused = false;
  for (const Json& part : flattened(decoder, "decoders")) {
    const std::string_view type = part["type"].text();
    if (type == "ByteLevel") {
      rewrites.push_back(unspell_bytes);
    } else if (type == "ByteFallback") {
      rewrites.push_back(byte_of_fallback);
    } else if (type == "Replace") {
      rewrites.push_back(read_replace(part));
    } else if (type == "Metaspace") {
      rewrites.push_back(replacing(not_empty(part["replacement"]), " "));
    } else if (type == "Fuse") {
      fused = true;
    } else if (type != "Strip" || !fused) {
      // After Fuse, Strip trims only the ends of a whole text, and pieces continue one.
      refuse_type(decoder, part);
    }
  }
  return rewrites;
}

}  // namespace kf
