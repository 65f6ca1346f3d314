#include "models/text/cli/output.h"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <cstdio>
#include <string_view>

namespace kf {
namespace {

double rate(int64_t tokens, double seconds) { return seconds > 0 ? tokens / seconds : 0; }

}  // namespace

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
