#include "models/quantize/layout.h"

#include <algorithm>
#include <cctype>

namespace kf {
namespace {

std::vector<std::string> texts(const Json& list, size_t first = 0) {
  std::vector<std::string> all;
  for (size_t i = first; i < list.size(); i++) all.emplace_back(list.at(i).text());
  return all;
}

// In the pattern, each {...} is any number.
bool fits(std::string_view name, std::string_view pattern) {
  const size_t hole = pattern.find('{'), end = pattern.find('}', hole);
  if (end == pattern.npos) return name == pattern;
  if (name.substr(0, hole) != pattern.substr(0, hole)) return false;
  for (size_t i = hole; i < name.size() && isdigit(static_cast<unsigned char>(name[i])); i++) {
    if (fits(name.substr(i + 1), pattern.substr(end + 1))) return true;
  }
  return false;
}

bool fits_any(const std::string& name, const std::vector<std::string>& patterns) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [&](const std::string& pattern) { return fits(name, pattern); });
}

}  // namespace

Layout::Layout(const std::string& path, Checkpoint& checkpoint) : checkpoint_(checkpoint) {
  if (path.empty()) return;
  const JsonFile models(path);
  const Json type = checkpoint.config()["model_type"];
  const Json model = models[models[""].is_null() && type.is_string() ? type.text() : ""];
  for (size_t i = 0; i < model["aliases"].size(); i++) {
    const Json alias = model["aliases"].at(i);
    checkpoint.alias(std::string(alias.at(0).text()), texts(alias, 1));
  }
  for (const std::string& pattern : texts(model["ignored"])) checkpoint.ignore(pattern);
  auto spelled = [&](const Json& names) {
    std::vector<std::string> all;
    for (const std::string& name : texts(names)) {
      for (const std::string& spelling : checkpoint.spellings(name)) all.push_back(spelling);
    }
    return all;
  };
  plain_ = spelled(model["plain"]);
  transposed_ = spelled(model["transposed"]);
}

// A tensor that the model does not know stays, for the loader to refuse.
bool Layout::needs_plain(const std::string& name) const {
  if (fits_any(name, plain_)) return true;
  if (fits_any(name, transposed_)) return false;
  return fits_any(untransposed(name), transposed_) || !checkpoint_.is_ignored(name);
}

bool Layout::needs_transposed(const std::string& name) const {
  return fits_any(name, transposed_) && !checkpoint_.has(name + kTransposed);
}

}  // namespace kf
