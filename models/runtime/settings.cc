#include "models/runtime/settings.h"

#include <algorithm>

#include "models/runtime/error.h"

namespace kf {
namespace {

// These are about the file, training or sampling, whatever the model.
constexpr std::string_view kHarmless =
    " architectures bos_token_id chunk_size_feed_forward do_sample dtype eos_token_id"
    " gradient_checkpointing id2label num_beams repetition_penalty"
    " initializer_range label2id max_length model_type name_or_path output_attentions"
    " output_hidden_states pad_token_id return_dict sep_token_id task_specific_params temperature"
    " tokenizer_class top_k top_p torch_dtype transformers.js_config transformers_version"
    " unk_token_id unsloth_fixed unsloth_version use_cache ";

bool is_harmless(const std::string& name) {
  auto has = [&](const char* part) { return name.find(part) != name.npos; };
  return name[0] == '_' || has("dropout") || has("pdrop") ||
         kHarmless.find(" " + name + " ") != kHarmless.npos;
}

}  // namespace

Json Settings::take(std::string_view setting) {
  taken_.emplace(setting);
  Json value = config_.root();
  for (size_t dot; (dot = setting.find('.')) != setting.npos; setting.remove_prefix(dot + 1)) {
    value = value[setting.substr(0, dot)];
  }
  return value[setting];
}

void Settings::take_each(std::string_view names) {
  while (!names.empty()) {
    const size_t end = std::min(names.find(','), names.size());
    taken_.emplace(names.substr(0, end));
    names.remove_prefix(std::min(end + 1, names.size()));
  }
}

void Settings::require_known(const Json& object, const std::string& prefix) const {
  for (size_t i = 0; i < object.size(); i++) {
    const Json value = object.at(i);
    const std::string name = prefix + std::string(value.key());
    if (value.is_null() || taken_.count(name) || is_harmless(name)) continue;
    const auto inner = taken_.lower_bound(name + ".");
    if (value.is_object() && inner != taken_.end() && inner->rfind(name + ".", 0) == 0) {
      require_known(value, name + ".");
      continue;
    }
    fail(
        "%s: this model does not know the setting %s; if it changes no result, name it in "
        "--ignore-settings",
        config_.name().c_str(), quoted(name).c_str());
  }
}

}  // namespace kf
