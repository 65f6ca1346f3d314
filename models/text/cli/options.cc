#include "models/text/cli/options.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>

namespace kf {
namespace {

constexpr char kHelp[] = R"(usage: %1$s [OPTIONS]

Continues a text.

  --prompt TEXT       the text to continue (default: what is piped in, or "Once upon a time")
  --prompt-file PATH  the same from a file, with its last newline; - is standard input
  --tokenizer PATH    a tokenizer.json, or its folder (default: beside the model)
  --steps N           the most tokens to generate (default: 128)
  --temperature T     0 always takes the likeliest token (default: 0)
  --top-k K           draw among the K likeliest tokens (default: 0, for all)
  --top-p P           draw among the likeliest tokens that together reach P (default: 1)
  --seed N            makes the draws repeatable (default: from the clock)
  --stop TEXT         end the text before this; may be repeated
  --ignore-eos        go on past an end-of-text token
  --bench-tokens N    time N decode steps; implies --ignore-eos, and enough --steps
  --bench-skip N      leave the first N decode steps out of the timing (default: 0)
  --json              print one JSON object at the end, instead of the text

%2$s
examples:
  %1$s --prompt "The three laws of robotics are" --steps 64
  %1$s --temperature 0.8 --top-p 0.95 --seed 1
  %1$s --model Llama-2-7b-hf --bench-tokens 64 --bench-skip 4 --json
)";

constexpr int64_t kMostSteps = 1'000'000'000;
constexpr int kPipeSeconds = 10;

// Without a byte-order mark.
std::string read_prompt(FILE* file, const char* name) {
  std::string text;
  for (int c; (c = getc(file)) != EOF; text += c) {
    if (text.size() >> 26) refuse(std::string(name) + " is over 64 MB");
  }
  if (ferror(file)) fail("cannot read %s: %s", name, strerror(errno));
  return text.erase(0, text.rfind("\xEF\xBB\xBF", 0) == 0 ? 3 : 0);
}

std::string read_file(const std::string& path) {
  if (path == "-") return read_prompt(stdin, "standard input");
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen(path.c_str(), "re"), fclose);
  if (!file) fail("cannot read %s: %s", path.c_str(), strerror(errno));
  return read_prompt(file.get(), path.c_str());
}

// A pipe that the parent reads too may stay open and unused, so its first byte must come soon.
void read_piped(std::string& prompt) {
  struct stat input, parents;
  if (fstat(STDIN_FILENO, &input) || !(S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode))) return;
  const std::string path = "/proc/" + std::to_string(getppid()) + "/fd/0";
  const bool is_inherited = stat(path.c_str(), &parents) || parents.st_ino == input.st_ino;
  pollfd waiting = {STDIN_FILENO, POLLIN, 0};
  if (is_inherited && poll(&waiting, 1, 1000 * kPipeSeconds) < 1) {
    fprintf(stderr, "nothing was piped in within %d s, so the prompt is the default\n",
            kPipeSeconds);
    return;
  }
  std::string text = read_prompt(stdin, "the piped prompt");
  while (!text.empty() && (text.back() == '\n' || text.back() == '\r')) text.pop_back();
  if (!text.empty()) prompt = text;
}

}  // namespace

Options parse_options(int argc, char** argv) {
  Options options;
  // 32 bits of the clock, so that every reader of the JSON report gets the seed exactly.
  options.seed = static_cast<uint32_t>(std::chrono::system_clock::now().time_since_epoch().count());
  bool steps_given = false, prompt_given = false;
  std::string prompt_file;
  for (Arguments argument(argc, argv); argument.advance();) {
    if (argument.is("--prompt") || argument.is("--prompt-file")) {
      if (prompt_given) refuse("--prompt is given twice, and a run continues one text");
      argument.is("--prompt") ? options.prompt = argument.text() : prompt_file = argument.path();
      prompt_given = true;
    } else if (argument.is("--stop")) {
      options.stops.push_back(argument.text());
      if (options.stops.back().empty()) refuse("--stop needs some text");
    } else if (argument.is("--top-k")) {
      options.top_k = argument.integer(0, INT32_MAX);
    } else if (argument.is("--tokenizer")) {
      options.tokenizer = argument.path();
    } else if (argument.is("--steps")) {
      options.steps = argument.integer(0, kMostSteps);
      steps_given = true;
    } else if (argument.is("--temperature")) {
      options.temperature = argument.number([](float t) { return t >= 0; }, "from 0 up");
    } else if (argument.is("--top-p")) {
      options.top_p = argument.number([](float p) { return p > 0 && p <= 1; }, "above 0, up to 1");
    } else if (argument.is("--seed")) {
      options.seed = argument.integer(0, UINT64_MAX);
    } else if (argument.is("--bench-tokens")) {
      options.bench_tokens = argument.integer(1, kMostSteps);
    } else if (argument.is("--bench-skip")) {
      options.bench_skip = argument.integer(0, kMostSteps);
    } else if (argument.is("--ignore-eos")) {
      options.ignore_eos = argument.flag();
    } else if (argument.is("--json")) {
      options.json = argument.flag();
    } else if (argument.asks_for_help()) {
      options.help = true;
    } else if (!options.load.take(argument)) {
      argument.refuse_unknown();
    }
  }
  if (options.bench_tokens > 0) {
    options.ignore_eos = true;
    // The first token comes from the prompt's logits, without a decode step.
    if (!steps_given) options.steps = 1 + options.bench_skip + options.bench_tokens;
  }
  if (options.help) return options;
  if (!prompt_file.empty()) options.prompt = read_file(prompt_file);
  if (!prompt_given) read_piped(options.prompt);
  return options;
}

void print_help(const char* program) { printf(kHelp, program, LoadFlags::kHelp); }

}  // namespace kf
