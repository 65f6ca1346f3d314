// A text model in C++. It includes this file as "models/runtime/architecture.h", and defines
// load_architecture(). `Loader` and `Step` are what it may ask of the runtime.
#pragma once

#include "models/runtime/entry_points.h"

namespace kf {

class Architecture {
 public:
  virtual ~Architecture() = default;

  // Takes tokens (i32[T]) that start at `position`. Returns the last one's logits, f32[1, V].
  // A model that asked for no state gets the whole text so far, at position 0.
  virtual Tensor forward(Step& step, const Tensor& tokens, int64_t position) = 0;

  // The token to take at temperature 0, i32[1].
  virtual Tensor greedy(Step& step, const Tensor& logits) = 0;

  // The distribution to draw from at a higher temperature, f32[1, V].
  virtual Tensor probabilities(Step& step, const Tensor& logits, float temperature) = 0;
};

// Returns a new object, which the runtime deletes.
Architecture* load_architecture(Loader& loader);

}  // namespace kf
