// The executable of a model without a task. It shows whether a checkpoint loads.

#include <cstdio>
#include <string>

#include "models/runtime/arguments.h"
#include "models/runtime/json.h"
#include "models/runtime/program.h"

namespace kf {
namespace {

constexpr char kHelp[] = R"(usage: %s [OPTIONS]

Loads a checkpoint, and lists the entry points that C and Python can call.

%s)";

void run(int argc, char** argv) {
  LoadFlags load;
  for (Arguments argument(argc, argv); argument.advance();) {
    if (argument.asks_for_help()) return void(printf(kHelp, kf_program_name, LoadFlags::kHelp));
    if (!load.take(argument)) argument.refuse_unknown();
  }
  const KfModelOptions options = load.options();
  owned(kf_model_load(load.checkpoint().c_str(), &options), kf_model_free);
  const JsonFile entry_points("the entry points",
                              std::string("{\"all\":") + kf_model_entry_points() + "}");
  for (size_t i = 0; i < entry_points["all"].size(); i++) {
    puts(std::string(entry_points["all"].at(i)["signature"].text()).c_str());
  }
  flush();
}

}  // namespace
}  // namespace kf

int main(int argc, char** argv) {
  return kf::exit_code([&] { kf::run(argc, argv); });
}
