#include "models/text/cli/output.h"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <cstdio>

#include "models/text/tokenizer/text.h"

namespace kf {
namespace {

// Whether `start` is a character, or more bytes could make it one.
bool could_be_character(std::string_view start) {
  if (start.size() == 1) {
    const unsigned char lead = start[0];
    return lead < 0x80 || (lead >= 0xc2 && lead <= 0xf4);
  }
  // Only the second byte's range depends on the first.
  return character_size(std::string(start) + "\x80\x80") >= start.size();
}

double rate(int64_t tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; }

}  // namespace

std::string_view TextBuilder::add(std::string_view bytes, bool last) {
  const size_t before = text_.size();
  for (char byte : bytes) {
    if (!could_be_character(held_ + byte)) replace_held();
    held_ += byte;
    if (!could_be_character(held_)) replace_held();
    if (character_size(held_) > 0) text_ += held_, held_.clear();
  }
  if (last) replace_held();
  return std::string_view(text_).substr(before);
}

void TextBuilder::replace_held() {
  if (!held_.empty()) text_ += "\uFFFD";
  held_.clear();
}

void print_json(const Report& report) {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer> json(buffer);
  auto write_ids = [&](const std::vector<int32_t>& ids) {
    json.StartArray();
    for (int32_t id : ids) json.Int(id);
    json.EndArray();
  };
  json.StartObject();
  json.Key("prompt_ids"), write_ids(report.prompt_ids);
  json.Key("output_ids"), write_ids(report.output_ids);
  json.Key("text"), json.String(report.text.data(), report.text.size());
  json.Key("stop"), json.String(report.stop);
  json.Key("prefill_tokens_per_s"),
      json.Double(rate(report.prompt_ids.size(), report.prefill_seconds));
  json.Key("decode_tokens_per_s"), json.Double(rate(report.decode_steps, report.decode_seconds));
  json.Key("cpu_threads"), json.Int64(report.cpu_threads);
  json.Key("seed"), json.Uint64(report.seed);
  json.EndObject();
  puts(buffer.GetString());
}

void print_summary(const Report& report) {
  fprintf(stderr, "prompt: %zu tokens, %.1f/s; output: %zu tokens, %.1f/s%s\n",
          report.prompt_ids.size(), rate(report.prompt_ids.size(), report.prefill_seconds),
          report.output_ids.size(), rate(report.decode_steps, report.decode_seconds),
          std::string_view(report.stop) == "context" ? "; the context is full" : "");
}

}  // namespace kf
