#include <memory>

#include "models/runtime/model.h"

KfModel* kf::open_model(const std::string& path, const LoadOptions& options) {
  auto model = std::make_unique<KfModel>(path, options);
  model->session.prepare_weights();
  return model.release();
}
