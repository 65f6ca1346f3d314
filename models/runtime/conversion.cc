#include "models/runtime/conversion.h"

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstring>
#include <future>
#include <vector>

#include "models/runtime/blocks.h"
#include "models/runtime/error.h"

namespace kf {
namespace {

// What a thread takes at once: small enough to share out a small model's matrices.
constexpr int64_t kPieceBlocks = 1024;
// Pages are given back after this many pieces, as doing so interrupts the other threads.
constexpr int64_t kReleasePieces = 32;

// The file's elements may be unaligned.
template <int kBytes>
void transpose(const char* from, int64_t rows, int64_t columns, char* to) {
  constexpr int64_t kBand = 16;
  for (int64_t first = 0; first < rows; first += kBand) {
    for (int64_t c = 0; c < columns; c++) {
      for (int64_t r = first; r < std::min(first + kBand, rows); r++) {
        memcpy(to + (c * rows + r) * kBytes, from + (r * columns + c) * kBytes, kBytes);
      }
    }
  }
}

// An error in the head goes straight into the logits, one in a router changes the experts, and
// one in GPT-2's positions, which are far larger than its tokens, drowns those.
bool is_delicate(const Checkpoint& checkpoint, const std::string& name) {
  return checkpoint.is_head(name) || matches(name, "*.mlp.gate.weight") ||
         matches(name, "*wpe.weight");
}

}  // namespace

DLDataType quantization_named(std::string_view name) {
  if (name != "q8_0" && name != "q4_0") {
    fail("cannot quantise to %s; the formats are q8_0 and q4_0", quoted(name).c_str());
  }
  return name == "q8_0" ? kQ8_0 : kQ4_0;
}

DLDataType held_type(const Checkpoint& checkpoint, const std::string& name, const Tensor& stored,
                     Quantization quantization) {
  if (stored.rank() < 2) return kF32;
  if (stored.rank() > 2 || !quantization) return stored.dtype();
  const DLDataType dtype = is_delicate(checkpoint, untransposed(name)) ? kQ8_0 : *quantization;
  if (is_quantized(stored.dtype()) && !(stored.dtype() == dtype)) {
    fail("%s is already %s, and quantising it again would only add error; use the original weights",
         name.c_str(), name_of(stored.dtype()));
  }
  if (stored.dim(1) % kBlock != 0) {
    fail("cannot quantise %s: its rows have %" PRId64
         " weights, and %s needs a multiple of 32; run this model unquantised",
         name.c_str(), stored.dim(1), name_of(*quantization));
  }
  return dtype;
}

DLDataType transposed_type(const Checkpoint& checkpoint, const std::string& name,
                           const Tensor& stored, Quantization quantization) {
  if (is_quantized(stored.dtype())) {
    fail(
        "%s was quantised without being transposed; give `quantized_checkpoint` this model's "
        "`srcs` and the original weights, or use --quantize",
        name.c_str());
  }
  return held_type(checkpoint, name, stored.view({stored.dim(1), stored.dim(0)}), quantization);
}

void convert_transposed(const Checkpoint& checkpoint, const std::string& name, const Tensor& stored,
                        DLDataType dtype, void* to, int threads) {
  const int64_t rows = stored.dim(0), columns = stored.dim(1);
  std::vector<char> turned(stored.bytes());
  const auto turn = stored.dtype() == kF32 ? transpose<4> : transpose<2>;
  turn(static_cast<const char*>(stored.data()), rows, columns, turned.data());
  convert(checkpoint, name, {turned.data(), {kDLCPU, 0}, stored.dtype(), {columns, rows}}, dtype,
          to, threads);
}

void convert(const Checkpoint& checkpoint, const std::string& name, const Tensor& stored,
             DLDataType dtype, void* to, int threads) {
  const char* from = static_cast<const char*>(stored.data());
  if (dtype == stored.dtype()) {
    memcpy(to, from, stored.bytes());
    return checkpoint.release(name, stored.bytes());
  }
  if (dtype == kF32) {
    widen(from, stored.dtype(), stored.elements(), static_cast<float*>(to));
    return checkpoint.release(name, stored.bytes());
  }
  const int64_t blocks = stored.elements() / kBlock;
  const int64_t pieces = (blocks + kPieceBlocks - 1) / kPieceBlocks;
  const int64_t piece_bytes = bytes_of(stored.dtype(), kPieceBlocks * kBlock);
  std::atomic<int64_t> next = 0;
  std::atomic<bool> fits = true;
  auto work = [&] {
    for (int64_t piece; (piece = next++) < pieces;) {
      const int64_t first = piece * kPieceBlocks, count = std::min(kPieceBlocks, blocks - first);
      void* out = static_cast<char*>(to) + bytes_of(dtype, first * kBlock);
      if (!quantize(from + piece * piece_bytes, stored.dtype(), count, dtype, out)) fits = false;
      if (piece > 0 && piece % kReleasePieces == 0) checkpoint.release(name, piece * piece_bytes);
    }
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < std::min<int64_t>(threads, pieces / 2); i++) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  helpers.clear();
  checkpoint.release(name, stored.bytes());
  if (!fits) {
    fail("cannot quantise %s: it has a weight that is not finite, or too large for %s",
         name.c_str(), name_of(dtype));
  }
}

}  // namespace kf
