// Which type each weight is held in, and how it gets there. Loading a model and writing a
// quantised checkpoint both go through here, so the two give the same weights.
#pragma once

#include <optional>
#include <string>

#include "models/runtime/checkpoint.h"

namespace kf {

// q8_0 or q4_0, or nothing to leave matrices as they are stored.
using Quantization = std::optional<DLDataType>;

// Fails unless `name` is "q8_0" or "q4_0".
DLDataType quantization_named(std::string_view name);

// Fails if the weight cannot be quantised as asked.
DLDataType held_type(const Checkpoint& checkpoint, const std::string& name, const Tensor& stored,
                     Quantization quantization);

// The same for a matrix's transpose, which one of blocks cannot give.
DLDataType transposed_type(const Checkpoint& checkpoint, const std::string& name,
                           const Tensor& stored, Quantization quantization);

// Writes the transpose of a weight of floats to `to`, as `dtype`.
void convert_transposed(const Checkpoint& checkpoint, const std::string& name, const Tensor& stored,
                        DLDataType dtype, void* to, int threads);

// Writes a weight of the checkpoint to `to`, as `dtype`. The file's pages leave the
// process as they are read, so that it never holds both forms.
void convert(const Checkpoint& checkpoint, const std::string& name, const Tensor& stored,
             DLDataType dtype, void* to, int threads);

}  // namespace kf
