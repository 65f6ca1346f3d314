#pragma once

#include <string>
#include <vector>

#include "models/runtime/checkpoint.h"

namespace kf {

// How a model reads a checkpoint's tensors, from what kforge/compiler/model/layouts.py writes.
class Layout {
 public:
  // Gives the checkpoint the model's aliases and ignored names. With no path, or no model there for
  // this checkpoint, every tensor is kept as it lies.
  Layout(const std::string& path, Checkpoint& checkpoint);

  // Both may hold, as config.json can choose, and two weights can share a tensor.
  bool needs_plain(const std::string& name) const;
  bool needs_transposed(const std::string& name) const;

 private:
  const Checkpoint& checkpoint_;
  std::vector<std::string> plain_, transposed_;
};

}  // namespace kf
