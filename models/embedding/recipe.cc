#include "models/embedding/recipe.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/runtime/error.h"
#include "models/runtime/file.h"
#include "models/runtime/json.h"

namespace kf {
namespace {

using Pooling = Recipe::Pooling;

// In the order of Pooling: each one's name, and the flag that older files have for it.
constexpr std::pair<std::string_view, std::string_view> kPoolings[] = {
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"}};

void require_only(const JsonFile& file, std::vector<std::string_view> known) {
  for (size_t i = 0; i < file.root().size(); i++) {
    const Json value = file.root().at(i);
    const bool is_empty = value.is_null() || (value.is_object() && value.size() == 0);
    if (is_empty || std::count(known.begin(), known.end(), value.key())) continue;
    value.refuse("is not supported");
  }
}

void expect(const Json& value, std::string_view only) {
  if (value.is_null() || value.spelling() == only) return;
  value.refuse("is " + quoted(value.spelling()) + ", and only " + quoted(only) + " is supported");
}

void read_tokenizer_config(const JsonFile& file, Recipe& recipe) {
  // "No limit" is written as 1e30.
  const Json most = file["model_max_length"], side = file["truncation_side"];
  if (!most.is_null() && most.number() < INT32_MAX) recipe.max_tokens = most.integer(1, INT32_MAX);
  if (!side.is_null()) recipe.truncates_left = side.text() == "left";
}

void read_prompt(const JsonFile& file, Recipe& recipe) {
  if (const Json size = file["truncate_dim"]; !size.is_null()) size.refuse("is not supported");
  const Json name = file["default_prompt_name"];
  if (!name.is_null()) recipe.prompt = file["prompts"][name.text()].text();
}

// Its max_seq_length would drop text that the model can take, and that `transformers` keeps.
void read_transformer(const JsonFile& file, Recipe& recipe) {
  require_only(file, {"max_seq_length", "do_lower_case", "transformer_task", "module_output_name",
                      "modality_config", "unpad_inputs"});
  expect(file["transformer_task"], "feature-extraction");
  expect(file["module_output_name"], "token_embeddings");
  expect(file["modality_config"]["text"]["method_output_name"], "last_hidden_state");
  recipe.lowercases = file["do_lower_case"].flag(false);
}

Pooling pooling_named(const Json& name) {
  for (size_t i = 0; i < std::size(kPoolings); i++) {
    if (kPoolings[i].first == name.text()) return Pooling(i);
  }
  name.refuse("is " + quoted(name.text()) + ", which is not supported");
}

void read_pooling(const JsonFile& file, Recipe& recipe) {
  std::vector<std::string_view> known = {"word_embedding_dimension", "embedding_dimension",
                                         "include_prompt", "pooling_mode"};
  const Json named = file["pooling_mode"];
  for (size_t i = 0; i < std::size(kPoolings); i++) {
    known.push_back(kPoolings[i].second);
    const bool is_set = file[known.back()].flag(Pooling(i) == Pooling::kMean);
    if (named.is_null() && is_set) recipe.poolings.push_back(Pooling(i));
  }
  if (named.is_string()) recipe.poolings = {pooling_named(named)};
  for (size_t i = 0; named.is_array() && i < named.size(); i++) {
    recipe.poolings.push_back(pooling_named(named.at(i)));
  }
  require_only(file, known);
  if (!recipe.prompt.empty()) expect(file["include_prompt"], "true");
  if (recipe.poolings.empty()) fail("%s names no pooling", file.name().c_str());
}

// They must be a Transformer, a Pooling, and then only Normalize.
void read_modules(const std::string& folder, Recipe& recipe) {
  const std::string path = folder + "/modules.json";
  const JsonFile file(path, "{\"modules\": " + std::string(MappedFile(path).bytes()) + "}");
  const Json modules = file["modules"];
  for (size_t i = 0; i < modules.size(); i++) {
    const std::string_view type = modules.at(i)["type"].text();
    const std::string_view wanted = i == 0 ? "Transformer" : i == 1 ? "Pooling" : "Normalize";
    if (type.rfind("sentence_transformers.", 0) != 0 ||
        type.substr(type.rfind('.') + 1) != wanted) {
      fail(
          "%s: the module %s is not supported; only Transformer, Pooling and Normalize are, in "
          "that order",
          path.c_str(), quoted(type).c_str());
    }
    const Json place = modules.at(i)["path"];
    if (i == 0) expect(place, "");
    if (i == 1)
      read_pooling(JsonFile(folder + "/" + std::string(place.text()) + "/config.json"), recipe);
    recipe.normalises = i > 1;
  }
  if (modules.size() < 2) fail("%s has no Pooling module", path.c_str());
}

// How much token t of `count` adds to a sum.
double share(Pooling pooling, int64_t t, int64_t count) {
  switch (pooling) {
    case Pooling::kFirst:
      return t == 0;
    case Pooling::kLast:
      return t == count - 1;
    case Pooling::kSumOverRoot:
      return 1 / std::sqrt(count);
    case Pooling::kWeightedMean:
      return (t + 1) / (count * (count + 1) / 2.0);
    default:
      return 1.0 / count;
  }
}

}  // namespace

Recipe::Recipe(const std::string& folder) {
  auto read = [&](const char* name, auto reader) {
    if (exists(folder + name)) reader(JsonFile(folder + name), *this);
  };
  read("/tokenizer_config.json", read_tokenizer_config);
  if (exists(folder + "/modules.json")) {
    read("/config_sentence_transformers.json", read_prompt);
    read("/sentence_bert_config.json", read_transformer);
    read_modules(folder, *this);
  } else if (exists(folder + "/sentence_bert_config.json") || exists(folder + "/1_Pooling")) {
    fail("%s has files of sentence-transformers, but not its modules.json", folder.c_str());
  } else {
    poolings = {Pooling::kMean};
  }
}

void Recipe::pool(const float* hidden, int64_t count, int64_t width, float* embedding) const {
  std::vector<double> pooled(poolings.size() * width);
  double* part = pooled.data();
  for (const Pooling pooling : poolings) {
    if (pooling == Pooling::kMax) std::copy_n(hidden, width, part);
    for (int64_t t = 0; t < count; t++) {
      const float* row = hidden + t * width;
      const double factor = share(pooling, t, count);
      for (int64_t d = 0; d < width; d++) {
        part[d] = pooling == Pooling::kMax ? std::max<double>(part[d], row[d])
                                           : part[d] + factor * row[d];
      }
    }
    part += width;
  }
  const double length =
      std::sqrt(std::inner_product(pooled.begin(), pooled.end(), pooled.begin(), 0.0));
  if (!std::isfinite(length)) fail("the embedding is not finite; the weights may be damaged");
  const double divisor = normalises ? std::max(length, 1e-12) : 1;
  for (const double value : pooled) *embedding++ = value / divisor;
}

}  // namespace kf
