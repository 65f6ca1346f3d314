#include "models/runtime/settings.h"

#include <algorithm>

#include "models/runtime/error.h"

namespace kf {
namespace {

// These are about the file, training or sampling, whatever the model.
constexpr std::string_view kHarmless =
    " architectures attn_implementation bad_words_ids begin_suppress_tokens bos_token_id"
    " cache_implementation chunk_size_feed_forward decoder_start_token_id diversity_penalty"
    " do_sample dtype early_stopping encoder_no_repeat_ngram_size eos_token_id eos_token_ids"
    " exponential_decay_length_penalty finetuning_task forced_bos_token_id forced_eos_token_id"
    " gradient_checkpointing id2label initializer_range label2id length_penalty max_length"
    " max_new_tokens min_length model_type name_or_path no_repeat_ngram_size num_beam_groups"
    " num_beams num_labels num_return_sequences output_attentions output_hidden_states"
    " output_past output_scores pad_token_id prefix problem_type pruned_heads"
    " remove_invalid_values repetition_penalty return_dict return_dict_in_generate sep_token_id"
    " suppress_tokens task_specific_params temperature tf_legacy_loss tie_encoder_decoder"
    " tokenizer_class top_k top_p torch_dtype torchscript transformers.js_config"
    " transformers_version typical_p unk_token_id unsloth_fixed unsloth_version use_bfloat16"
    " use_cache xla_device ";

bool is_harmless(const std::string& name) {
  auto has = [&](const char* part) { return name.find(part) != name.npos; };
  return name[0] == '_' || has("dropout") || has("pdrop") ||
         kHarmless.find(" " + name + " ") != kHarmless.npos;
}

}  // namespace

Json Settings::take(std::string_view setting) {
  const std::string* place = nullptr;
  for (const std::string& section : sections_) {
    const std::string& name = *taken_.insert(section + std::string(setting)).first;
    if (!place || find(*place).is_missing()) place = &name;
  }
  return find(*place);
}

Json Settings::find(std::string_view setting) const {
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
    const bool is_outermost = std::count(sections_.begin(), sections_.end(), prefix);
    if (value.is_null() || taken_.count(name)) continue;
    if (is_harmless(is_outermost ? std::string(value.key()) : name)) continue;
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
