// The command lines of models' executables.
#pragma once

#include <string>

#include "models/runtime/api.h"
#include "models/runtime/error.h"

namespace kf {

// The command line itself is wrong.
struct UsageError : Error {
  using Error::Error;
};

// Throws a UsageError.
[[noreturn]] void refuse(std::string problem);

// Walks over `--name value` and `--name=value`. What it cannot give is a UsageError.
class Arguments {
 public:
  Arguments(int argc, char** argv) : next_(argv + (argc > 0)), end_(argv + argc) {}

  bool advance();

  bool is(const char* name) const { return !is_operand() && name_ == name; }
  bool asks_for_help() const { return (is("--help") || is("-h")) && flag(); }

  // Whether this word is no flag. None is after `--`.
  bool is_operand() const { return past_flags_ || word_.size() < 2 || word_[0] != '-'; }
  std::string_view word() const { return word_; }
  [[noreturn]] void refuse_unknown() const;

  // The flag's value.
  bool flag() const;
  std::string text();
  std::string path();
  uint64_t integer(uint64_t least, uint64_t most);
  float number(bool (*valid)(float), const char* range);

 private:
  char **next_, **end_;
  std::string_view word_;
  std::string name_;
  bool past_flags_ = false;
};

// The flags that say which checkpoint to load, and how.
struct LoadFlags {
  std::string model, quantize, ignored_settings;
  int32_t cpu_threads = 0, cuda_device = 0;

  // Their part of --help.
  static const char kHelp[];

  // False if the argument is none of them.
  bool take(Arguments& argument);

  // It points into this object.
  KfModelOptions options() const;

  // --model, or else the default checkpoint.
  std::string checkpoint() const;
};

}  // namespace kf
