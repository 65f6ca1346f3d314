#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kf {

struct Report {
  std::vector<int32_t> prompt_ids, output_ids;
  std::string text;
  const char* stop = "steps";  // or "eos", "context" or "string"
  double prefill_seconds = 0, decode_seconds = 0;
  int64_t decode_steps = 0, cpu_threads = 0;
  uint64_t seed = 0;
};

// One object, on standard output.
void print_json(const Report& report);

// One line, on standard error.
void print_summary(const Report& report);

}  // namespace kf
