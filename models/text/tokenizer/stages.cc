#include "models/text/tokenizer/stages.h"

#include <algorithm>
#include <optional>

#include "models/runtime/error.h"
#include "models/text/tokenizer/bert.h"
#include "models/text/tokenizer/regex.h"
#include "models/text/tokenizer/text.h"
#include "models/text/tokenizer/vocabulary.h"

namespace kf {
namespace {

using Words = std::vector<std::string>;

constexpr char kGpt2Words[] =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Rewrite replacing(const std::string& from, const std::string& to) {
  return [=](std::string_view text) { return replaced(text, from, to); };
}

// What becomes of a pattern's matches.
enum class Matches { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

Split splitting(std::string_view pattern, Matches how = Matches::kIsolated, bool invert = false) {
  return [=, regex = Regex(pattern)](std::string_view text, bool, Words& words) {
    std::optional<bool> previous;
    for (const Regex::Stretch& stretch : regex.cut(text)) {
      const bool is_match = stretch.is_match != invert;
      const bool joins = (how == Matches::kMergedWithPrevious && is_match && previous == false) ||
                         (how == Matches::kMergedWithNext && !is_match && previous == true) ||
                         (how == Matches::kContiguous && previous == is_match);
      previous = is_match;
      if (how == Matches::kRemoved && is_match) continue;
      (joins ? words.back() : words.emplace_back()) += stretch.text;
    }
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

Split read_split(const Json& part) {
  constexpr std::string_view kNames[] = {"Isolated", "Removed", "MergedWithPrevious",
                                         "MergedWithNext", "Contiguous"};
  const Json behavior = part["behavior"], regex = part["pattern"]["Regex"];
  const auto how =
      behavior.is_null() ? kNames : std::find(kNames, std::end(kNames), behavior.text());
  if (how == std::end(kNames))
    behavior.refuse("is " + quoted(behavior.text()) + ", which is not supported");
  const std::string pattern = regex.is_null()
                                  ? Regex::escape(not_empty(part["pattern"]["String"]))
                                  : not_empty(regex.is_object() ? regex["pattern"] : regex);
  return splitting(pattern, Matches(how - kNames), part["invert"].flag(false));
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

}  // namespace

std::vector<Json> flattened(const Json& stage, const char* list, int depth) {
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

Rewrite read_replace(const Json& part) {
  const Json regex = part["pattern"]["Regex"];
  if (!regex.is_null()) regex.refuse("is not supported in a Replace");
  return replacing(not_empty(part["pattern"]["String"]), std::string(part["content"].text()));
}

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
    } else if (type == "BertNormalizer") {
      rewrites.push_back(bert::read_normalizer(part));
    } else if (type == "Lowercase") {
      rewrites.push_back(lowercased);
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
      if (part["use_regex"].flag(true)) splits.push_back(splitting(kGpt2Words));
      splits.push_back(rewriting(spell_bytes));
    } else if (type == "BertPreTokenizer") {
      splits.push_back(bert::split);
    } else if (type == "Digits") {
      splits.push_back(splitting(part["individual_digits"].flag(false) ? "\\p{N}" : "\\p{N}+"));
    } else if (type == "Split") {
      splits.push_back(read_split(part));
    } else if (type == "Metaspace") {
      read_metaspace(part, part["prepend_scheme"], splits);
      if (part["split"].flag(true))
        splits.push_back(
            splitting(Regex::escape(not_empty(part["replacement"])), Matches::kMergedWithNext));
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
    if (part["type"].text() == "BertProcessing" || part["type"].text() == "RobertaProcessing") {
      frame.before.insert(frame.before.begin(), part["cls"].at(1).integer(0, kMaxToken));
      frame.after.push_back(part["sep"].at(1).integer(0, kMaxToken));
      continue;
    }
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

}  // namespace kf
