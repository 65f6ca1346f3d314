// The executable of a text generator. It uses only the C interface, as any program does.

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>

#include "models/runtime/file.h"
#include "models/runtime/program.h"
#include "models/text/api.h"
#include "models/text/cli/options.h"
#include "models/text/cli/output.h"

namespace kf {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::vector<int32_t> encode(const KfTokenizer* tokenizer, const std::string& text) {
  std::vector<int32_t> tokens(
      checked(kf_tokenizer_encode(tokenizer, text.data(), text.size(), nullptr, 0)));
  checked(kf_tokenizer_encode(tokenizer, text.data(), text.size(), tokens.data(), tokens.size()));
  if (tokens.empty())
    fail("the prompt is empty once tokenised: none of its characters has a token");
  return tokens;
}

// Fills in the rest of `report`, which holds the prompt.
void generate(KfModel* model, const KfTokenizer* tokenizer, KfText* text, const Options& options,
              Report& report) {
  KfModelInfo info;
  checked(kf_model_info(model, &info));
  const int64_t prompt = report.prompt_ids.size();
  if (prompt > info.context) {
    fail("the prompt is too long: it has %" PRId64
         " tokens, and the model's context holds %" PRId64,
         prompt, info.context);
  }
  // The last token is never fed back, so it needs no room.
  const int64_t steps = std::min(options.steps, info.context - prompt + 1);
  if (steps < options.steps) report.stop = "context";
  report.cpu_threads = info.cpu_threads;
  report.output_ids.reserve(steps);
  report.text.reserve(16 * steps);
  auto show = [&](std::string_view part) {
    if (options.json) return;
    fwrite(part.data(), 1, part.size(), stdout);
    flush();
  };
  auto add = [&](const char* piece, int64_t bytes, bool last) {
    const char* certain =
        checked<const char*>(kf_text_add(text, piece, bytes, last, &bytes), nullptr);
    report.text.append(certain, bytes);
    show({certain, static_cast<size_t>(bytes)});
  };

  uint64_t random = report.seed = options.seed;
  auto next = [&](const int32_t* tokens, int64_t count, double& seconds) {
    const double start = now();
    checked(kf_model_step(model, tokens, count));
    const int32_t token = checked(
        kf_model_sample_top_k(model, options.temperature, options.top_k, options.top_p, &random));
    seconds += now() - start;
    return token;
  };
  int32_t token = next(report.prompt_ids.data(), prompt, report.prefill_seconds);
  show(options.prompt);
  for (int64_t step = 0; step < steps && !kf_text_stopped(text); step++) {
    if (step > 0) {
      const bool enough = options.bench_tokens > 0 && report.decode_steps == options.bench_tokens;
      const bool timed = step > options.bench_skip && !enough;
      double untimed = 0;
      token = next(&token, 1, timed ? report.decode_seconds : untimed);
      report.decode_steps += timed;
    }
    report.output_ids.push_back(token);
    int64_t bytes = 0;
    const char* piece = kf_tokenizer_piece(tokenizer, token, &bytes);
    add(piece, bytes, false);
    if (!options.ignore_eos && checked(kf_model_ends_text(model, token))) {
      report.stop = "eos";
      break;
    }
  }
  add("", 0, true);
  show("\n");
  if (kf_text_stopped(text)) report.stop = "string";
}

void run(const Options& options) {
  if (options.prompt.empty()) fail("the prompt is empty; give --prompt some text to continue");
  std::vector<const char*> stops;
  for (const std::string& stop : options.stops) stops.push_back(stop.c_str());
  const auto text = owned(kf_text_new(stops.data(), stops.size()), kf_text_free);
  KfModelOptions settings = options.load.options();
  checked(kf_model_check_device(&settings));

  const std::string path = options.load.checkpoint();
  if (!exists(path)) fail("%s: no such file or folder", path.c_str());
  refuse_gguf(path);
  const std::string tokenizer_path =
      options.tokenizer.empty() ? folder_of(path) : options.tokenizer;
  const auto tokenizer = owned(kf_tokenizer_load(tokenizer_path.c_str()), kf_tokenizer_free);
  Report report;
  report.prompt_ids = encode(tokenizer.get(), options.prompt);

  settings.context = report.prompt_ids.size() + options.steps;
  const auto model = owned(kf_model_load(path.c_str(), &settings), kf_model_free);
  generate(model.get(), tokenizer.get(), text.get(), options, report);
  options.json ? print_json(report) : print_summary(report);
  flush();
}

}  // namespace
}  // namespace kf

int main(int argc, char** argv) {
  return kf::exit_code([&] {
    const kf::Options options = kf::parse_options(argc, argv);
    options.help ? kf::print_help(kf_program_name) : kf::run(options);
  });
}
