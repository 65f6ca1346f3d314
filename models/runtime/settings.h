// The settings of config.json. Each is read by the model, known to be harmless, or refused.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "models/runtime/json.h"

namespace kf {

class Settings {
 public:
  explicit Settings(const JsonFile& config) : config_(config) {}

  // "a.b" names b inside a. From now on it counts as known, with all that it holds.
  Json take(std::string_view setting);
  void take_each(std::string_view comma_separated);

  // From now on, `take` looks inside this setting first.
  void enter(std::string_view section) {
    sections_.insert(sections_.begin(), std::string(section) + ".");
  }
  void leave_sections() { sections_ = {""}; }

  // Fails if one was never taken: the model might then not be the one that was trained.
  void require_all_known() const { require_known(config_.root(), ""); }

 private:
  Json find(std::string_view setting) const;
  void require_known(const Json& object, const std::string& prefix) const;

  const JsonFile& config_;
  std::vector<std::string> sections_ = {""};  // what goes before a name
  std::set<std::string, std::less<>> taken_;
};

}  // namespace kf
