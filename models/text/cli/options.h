#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/runtime/arguments.h"

namespace kf {

struct Options {
  LoadFlags load;
  std::string tokenizer, prompt = "Once upon a time";
  std::vector<std::string> stops;
  int64_t steps = 128, top_k = 0, bench_tokens = 0, bench_skip = 0;
  float temperature = 0, top_p = 1;
  uint64_t seed = 0;
  bool ignore_eos = false, json = false, help = false;
};

// Throws a UsageError.
Options parse_options(int argc, char** argv);

void print_help(const char* program);

}  // namespace kf
