#include "models/runtime/arguments.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "models/runtime/program.h"

namespace kf {

void refuse(std::string problem) {
  for (char& c : problem) c = static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  throw UsageError(problem);
}

bool Arguments::advance() {
  if (next_ == end_) return false;
  word_ = *next_++;
  name_ = word_.substr(0, word_.find('='));
  for (char& c : name_) c = c == '_' ? '-' : c;
  if (past_flags_ || word_ != "--") return true;
  past_flags_ = true;
  return advance();
}

void Arguments::refuse_unknown() const {
  refuse("unknown argument " + quoted(word_) + "; --help lists the options");
}

bool Arguments::flag() const {
  if (word_.size() > name_.size()) refuse(name_ + " takes no value");
  return true;
}

std::string Arguments::text() {
  if (word_.size() > name_.size()) return std::string(word_.substr(name_.size() + 1));
  if (next_ == end_) refuse(name_ + " needs a value");
  return *next_++;
}

std::string Arguments::path() {
  const std::string value = text();
  if (value.empty()) refuse(name_ + " needs a path");
  return value;
}

uint64_t Arguments::integer(uint64_t least, uint64_t most) {
  const std::string value = text();
  const char* end = value.data() + value.size();
  uint64_t number = 0;
  const auto parsed = std::from_chars(value.data(), end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end || number < least || number > most) {
    refuse(name_ + " must be a whole number from " + std::to_string(least) + " to " +
           std::to_string(most) + ", not " + quoted(value));
  }
  return number;
}

float Arguments::number(bool (*valid)(float), const char* range) {
  const std::string value = text();
  char* end;
  const float number = strtof(value.c_str(), &end);
  if (value.empty() || *end || !std::isfinite(number) || !valid(number)) {
    refuse(name_ + " must be a number " + range + ", not " + quoted(value));
  }
  return number;
}

const char LoadFlags::kHelp[] = R"(loading:
  --model PATH        a Hugging Face folder, or a .safetensors file in one
                      (default: the checkpoint that `kforge run` fetches)
  --quantize FORMAT   q8_0 or q4_0: quantise the matrices as they load
  --ignore-settings A,B  settings of config.json that are known to change no result; may be repeated
  --cpu-threads N     the most threads to use (default: one for each usable CPU)
  --cuda-device N     the GPU to use (default: 0)
)";

bool LoadFlags::take(Arguments& argument) {
  if (argument.is("--model")) {
    model = argument.path();
  } else if (argument.is("--quantize")) {
    quantize = argument.text();
    if (quantize != "q8_0" && quantize != "q4_0") {
      refuse("--quantize must be q8_0 or q4_0, not " + quoted(quantize));
    }
  } else if (argument.is("--ignore-settings")) {
    ignored_settings += argument.text() + ",";
  } else if (argument.is("--cpu-threads")) {
    cpu_threads = argument.integer(0, INT32_MAX);
  } else if (argument.is("--cuda-device")) {
    cuda_device = argument.integer(0, INT32_MAX);
  } else {
    return false;
  }
  return true;
}

KfModelOptions LoadFlags::options() const {
  KfModelOptions options = KF_MODEL_OPTIONS_INIT;
  options.cpu_threads = cpu_threads;
  options.cuda_device = cuda_device;
  if (!quantize.empty()) options.quantize = quantize.c_str();
  options.ignored_settings = ignored_settings.c_str();
  return options;
}

std::string LoadFlags::checkpoint() const { return model.empty() ? default_checkpoint() : model; }

}  // namespace kf
