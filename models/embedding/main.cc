// The executable of a model that embeds texts.

#include <getopt.h>

#include <charconv>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <vector>

#include "models/embedding/api.h"
#include "models/runtime/program.h"

namespace kf {
namespace {

constexpr char kHelp[] = R"(usage: %s [OPTIONS] [TEXT...]

Prints each text's embedding as a JSON array on a line. Without TEXT, it takes each line of standard
input.

  --model PATH           a Hugging Face folder (default: the checkpoint that `kforge run` fetches)
  --max-tokens N         cut each text to this many (default: what the checkpoint says)
  --quantize FORMAT      q8_0 or q4_0: quantise the matrices as they load
  --ignore-settings A,B  settings of config.json that are known to change no result
  --cpu-threads N        the most threads to use (default: one for each usable CPU)
  --cuda-device N        the GPU to use (default: 0)
)";

constexpr option kOptions[] = {{"model", required_argument, nullptr, 'm'},
                               {"max-tokens", required_argument, nullptr, 'n'},
                               {"quantize", required_argument, nullptr, 'q'},
                               {"ignore-settings", required_argument, nullptr, 'i'},
                               {"cpu-threads", required_argument, nullptr, 't'},
                               {"cuda-device", required_argument, nullptr, 'd'},
                               {"help", no_argument, nullptr, 'h'},
                               {}};

constexpr size_t kLinesAtOnce = 64;

struct Request {
  KfModelOptions options = KF_MODEL_OPTIONS_INIT;
  const char* path = nullptr;
  int32_t max_tokens = 0;
  std::vector<std::string> texts;
};

[[noreturn]] void refuse(const std::string& problem) {
  fprintf(stderr, "error: %s; see --help\n", problem.c_str());
  exit(2);
}

int32_t whole_number(const char* text) {
  int32_t number = -1;
  if (*std::from_chars(text, text + strlen(text), number).ptr || number < 0) {
    refuse(quoted(text) + " must be a whole number");
  }
  return number;
}

Request parse(int argc, char** argv) {
  Request request;
  for (int flag; (flag = getopt_long(argc, argv, ":", kOptions, nullptr)) != -1;) {
    if (flag == 'm') request.path = optarg;
    if (flag == 'n') request.max_tokens = whole_number(optarg);
    if (flag == 'q') request.options.quantize = optarg;
    if (flag == 'i') request.options.ignored_settings = optarg;
    if (flag == 't') request.options.cpu_threads = whole_number(optarg);
    if (flag == 'd') request.options.cuda_device = whole_number(optarg);
    if (flag == 'h') printf(kHelp, kf_program_name), exit(0);
    if (flag == ':') refuse(quoted(argv[optind - 1]) + " needs a value");
    if (flag == '?')
      refuse("unknown flag " + quoted(optopt ? std::string{'-', char(optopt)} : argv[optind - 1]));
  }
  request.texts.assign(argv + optind, argv + argc);
  return request;
}

void print_embeddings(KfModel* model, const std::vector<std::string>& texts, int64_t max_tokens) {
  std::vector<const char*> starts;
  std::vector<int64_t> bytes;
  for (const std::string& text : texts) starts.push_back(text.data()), bytes.push_back(text.size());
  const size_t size = checked(kf_model_embedding_size(model));
  std::vector<float> values(texts.size() * size);
  checked(
      kf_model_embed(model, starts.data(), bytes.data(), texts.size(), max_tokens, values.data()));
  for (size_t i = 0; i < values.size(); i++) {
    printf("%s%.9g%s", i % size ? ", " : "[", values[i], (i + 1) % size ? "" : "]\n");
  }
  flush();
}

void run(const Request& request) {
  const std::string path = request.path ? request.path : default_checkpoint();
  const auto model = owned(kf_model_load(path.c_str(), &request.options), kf_model_free);
  print_embeddings(model.get(), request.texts, request.max_tokens);
  while (request.texts.empty() && std::cin) {
    std::vector<std::string> lines;
    for (std::string line; lines.size() < kLinesAtOnce && getline(std::cin, line);)
      lines.push_back(line);
    print_embeddings(model.get(), lines, request.max_tokens);
  }
}

}  // namespace
}  // namespace kf

int main(int argc, char** argv) {
  try {
    kf::run(kf::parse(argc, argv));
    return 0;
  } catch (const std::exception& error) {
    fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
