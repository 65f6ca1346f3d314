#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/runtime/error.h"

namespace kf {

// The command line itself is wrong.
struct UsageError : Error {
  using Error::Error;
};

struct Options {
  std::string model, tokenizer, quantize, ignored_settings, prompt = "Once upon a time";
  std::vector<std::string> stops;
  int64_t steps = 128, top_k = 0, bench_tokens = 0, bench_skip = 0;
  float temperature = 0, top_p = 1;
  uint64_t seed = 0;
  int32_t cpu_threads = 0, cuda_device = 0;
  bool ignore_eos = false, json = false, help = false;
};

// Throws a UsageError.
Options parse_options(int argc, char** argv);

void print_help(const char* program);

}  // namespace kf
