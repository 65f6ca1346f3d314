#pragma once

#include "models/runtime/api.h"
#include "models/runtime/caller.h"

// What kf_model_load() gives. A task, such as generating text, derives from it.
struct KfModel {
  KfModel(const std::string& path, const kf::LoadOptions& options) : session(path, options) {}
  KfModel(const KfModel& other, int64_t context) : session(other.session, context) {}
  virtual ~KfModel() = default;

  kf::Session session;
  kf::Caller caller{session};
};

namespace kf {

// The task defines this. It returns a new object.
KfModel* open_model(const std::string& path, const LoadOptions& options);

}  // namespace kf
