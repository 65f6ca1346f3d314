#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kf {

// What a checkpoint's sentence-transformers files say to do around the model. Without them, it is
// the mean of the hidden states, as in that library. A step that this lacks is refused by name.
struct Recipe {
  enum class Pooling { kFirst, kMax, kMean, kSumOverRoot, kWeightedMean, kLast };

  explicit Recipe(const std::string& folder);

  // From `count` hidden states of `width` floats, writes `width` for each of `poolings`.
  void pool(const float* hidden, int64_t count, int64_t width, float* embedding) const;

  std::string prompt;  // goes before each text
  bool lowercases = false;
  int64_t max_tokens = INT64_MAX;
  std::optional<bool> truncates_left;
  std::vector<Pooling> poolings;
  bool normalises = false;
};

}  // namespace kf
