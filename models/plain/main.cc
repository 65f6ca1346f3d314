// The executable of a model without a task. It shows whether a checkpoint loads.

#include <cstdio>
#include <string>

#include "models/runtime/json.h"
#include "models/runtime/program.h"

namespace kf {
namespace {

constexpr char kUsage[] = R"(usage: %s [--model PATH]

Loads a checkpoint, and lists the entry points that C and Python can call.
)";

void run(const std::string& path) {
  owned(kf_model_load(path.c_str(), nullptr), kf_model_free);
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
  const std::string flag = argc > 1 ? argv[1] : "";
  if (argc > 1 && !(argc == 3 && flag == "--model")) {
    fprintf(flag == "--help" ? stdout : stderr, kf::kUsage, kf_program_name);
    return flag == "--help" ? 0 : 2;
  }
  try {
    kf::run(argc == 3 ? argv[2] : kf::default_checkpoint());
    return 0;
  } catch (const std::exception& error) {
    fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
