// The executable of a model that embeds texts.

#include <cstdio>
#include <iostream>
#include <vector>

#include "models/embedding/api.h"
#include "models/runtime/arguments.h"
#include "models/runtime/program.h"

namespace kf {
namespace {

constexpr char kHelp[] = R"(usage: %s [OPTIONS] [TEXT...]

Prints each text's embedding as a JSON array on a line. Without TEXT, it takes each line of standard
input.

  --max-tokens N      cut each text to this many (default: what the checkpoint says)
  --                  all that follows is TEXT

%s)";

constexpr size_t kLinesAtOnce = 64;

struct Request {
  LoadFlags load;
  int64_t max_tokens = 0;
  std::vector<std::string> texts;
  bool help = false;
};

Request parse(int argc, char** argv) {
  Request request;
  for (Arguments argument(argc, argv); argument.advance();) {
    if (argument.is_operand()) {
      request.texts.emplace_back(argument.word());
    } else if (argument.is("--max-tokens")) {
      request.max_tokens = argument.integer(0, INT32_MAX);
    } else if (argument.asks_for_help()) {
      request.help = true;
    } else if (!request.load.take(argument)) {
      argument.refuse_unknown();
    }
  }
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
  if (request.help) return void(printf(kHelp, kf_program_name, LoadFlags::kHelp));
  const KfModelOptions options = request.load.options();
  const auto model =
      owned(kf_model_load(request.load.checkpoint().c_str(), &options), kf_model_free);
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
  return kf::exit_code([&] { kf::run(kf::parse(argc, argv)); });
}
