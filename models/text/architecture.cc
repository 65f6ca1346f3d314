#include "models/runtime/architecture.h"

#include <memory>

namespace kf {
namespace {

struct Methods : EntryPoints {
  explicit Methods(Loader& loader) : model(load_architecture(loader)) {}

  bool run(Step& step, EntryCall& call) override {
    if (call.is("forward", 2)) {
      call.results = {model->forward(step, call.get<Tensor>(0), call.get<int64_t>(1))};
    } else if (call.is("greedy", 1)) {
      call.results = {model->greedy(step, call.get<Tensor>(0))};
    } else if (call.is("probabilities", 2)) {
      call.results = {model->probabilities(step, call.get<Tensor>(0), call.get<double>(1))};
    } else {
      return false;
    }
    return true;
  }

  std::unique_ptr<Architecture> model;
};

}  // namespace

EntryPoints* load_entry_points(Loader& loader) { return new Methods(loader); }

}  // namespace kf
