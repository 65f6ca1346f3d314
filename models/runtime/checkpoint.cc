#include "models/runtime/checkpoint.h"

#include <fnmatch.h>

#include <algorithm>
#include <cinttypes>
#include <cstring>

#include "models/runtime/error.h"

namespace kf {
namespace {

constexpr uint64_t kMaxHeader = 100'000'000;  // the format's own limit

constexpr std::pair<const char*, DLDataType> kTypes[] = {
    {"F32", kF32}, {"F16", kF16}, {"BF16", kBF16}, {"q8_0", kQ8_0}, {"q4_0", kQ4_0}};

const DLDataType* type_named(std::string_view name) {
  for (const auto& [known, dtype] : kTypes) {
    if (name == known) return &dtype;
  }
  return nullptr;
}

bool is_embedding(const std::string& stored) {
  const std::string name = untransposed(stored);
  return matches(name, "*embed_tokens.weight") || matches(name, "*wte.weight");
}

bool is_lm_head(const std::string& stored) {
  const std::string name = untransposed(stored);
  return name == "lm_head.weight" || matches(name, "*.lm_head.weight");
}

std::string checked_folder(const std::string& path) {
  if (!exists(path)) fail("%s: no such file or folder", path.c_str());
  refuse_gguf(path);
  const std::string folder = folder_of(path);
  if (!exists(folder + "/config.json")) {
    fail("%s has no config.json, which must lie beside the weights", folder.c_str());
  }
  return folder;
}

}  // namespace

const char* name_of(DLDataType dtype) {
  for (const auto& [name, known] : kTypes) {
    if (dtype == known) return name;
  }
  return "an unknown type";
}

bool matches(const std::string& name, const char* pattern) {
  return fnmatch(pattern, name.c_str(), 0) == 0;
}

std::string untransposed(const std::string& name) {
  const size_t stem = name.size() - std::min(name.size(), strlen(kTransposed));
  return name.substr(stem) == kTransposed ? name.substr(0, stem) : name;
}

Checkpoint::Checkpoint(const std::string& path)
    : folder_(checked_folder(path)), config_(folder_ + "/config.json") {
  const std::string single = folder_ + "/model.safetensors", index = single + ".index.json";
  // Naming one shard, such as model-00001-of-00002.safetensors, means all of them.
  const bool names_shard = exists(index) && path.find("-of-", folder_.size()) != std::string::npos;
  if (!is_folder(path) && !names_shard && path != index) {
    read_file(path);
  } else if (is_folder(path) && exists(single)) {
    read_file(single);
  } else if (exists(index)) {
    read_shards(index);
  } else {
    fail("%s has neither model.safetensors nor model.safetensors.index.json", folder_.c_str());
  }
}

void Checkpoint::read_shards(const std::string& index_path) {
  const JsonFile index(index_path);
  const Json shards = index["weight_map"];
  if (!shards.is_object()) shards.refuse("must be an object");
  std::map<std::string, bool> seen;
  for (size_t i = 0; i < shards.size(); i++) {
    const std::string name(shards.at(i).text());
    if (name.find('/') != std::string::npos) shards.at(i).refuse("must name a file in this folder");
    if (seen.emplace(name, true).second) read_file(folder_ + "/" + name);
  }
}

void Checkpoint::read_file(const std::string& path) {
  const std::string_view bytes = files_.emplace_back(path).bytes();
  auto require_bytes = [&](uint64_t needed) {
    if (bytes.size() >= needed) return;
    fail("%s is truncated: it has %zu bytes and needs at least %" PRIu64 "; download it again",
         path.c_str(), bytes.size(), needed);
  };
  uint64_t header_size;
  require_bytes(sizeof header_size + 1);
  memcpy(&header_size, bytes.data(), sizeof header_size);
  if (bytes.substr(0, 19) == "version https://git") {
    fail("%s is a Git LFS pointer, not the weights; run `git lfs pull`", path.c_str());
  }
  if (header_size > kMaxHeader || bytes[sizeof header_size] != '{') {
    fail("%s is not a safetensors file", path.c_str());
  }
  const uint64_t start = sizeof header_size + header_size;
  require_bytes(start);

  const JsonFile header(path + " (header)", bytes.substr(sizeof header_size, header_size));
  const Json metadata = header["__metadata__"], version = metadata[kVersionKey];
  if (!version.is_null() && version.text() != kVersion) {
    fail(
        "%s was quantised in version %s of the format, and this model reads version %s; quantise "
        "it again",
        path.c_str(), quoted(version.text()).c_str(), kVersion);
  }
  for (size_t i = 0; i < header.root().size(); i++) {
    const Json tensor = header.root().at(i), shape = tensor["shape"];
    if (tensor.key() == "__metadata__") continue;
    const int64_t begin = tensor["data_offsets"].at(0).integer(0, INT64_MAX);
    const int64_t end = tensor["data_offsets"].at(1).integer(begin, INT64_MAX);
    require_bytes(start + end);
    Entry entry = {path,
                   std::string(tensor["dtype"].text()),
                   {},
                   bytes.substr(start + begin, end - begin),
                   &files_.back()};
    for (size_t axis = 0; axis < shape.size(); axis++) {
      entry.shape.push_back(shape.at(axis).integer(0, INT64_MAX));
    }
    if (!version.is_null()) {
      const std::string key = kTypeKey + std::string(tensor.key());
      if (!metadata[key].is_null()) read_blocks(metadata[key], tensor, entry);
    }
    if (!entries_.emplace(tensor.key(), std::move(entry)).second) tensor.refuse("is stored twice");
  }
}

void Checkpoint::read_blocks(const Json& type, const Json& tensor, Entry& entry) {
  const DLDataType* dtype = type_named(type.text());
  if (!dtype || !is_quantized(*dtype)) type.refuse("must be q8_0 or q4_0");
  const int64_t block_bytes = bytes_of(*dtype, kBlock);
  if (entry.dtype != "U8" || entry.shape.size() != 2 || entry.shape[1] % block_bytes != 0 ||
      entry.shape[1] > INT32_MAX) {
    tensor.refuse("must be a matrix of U8 whose rows are whole blocks");
  }
  entry.dtype = type.text();
  entry.shape[1] = entry.shape[1] / block_bytes * kBlock;
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

void Checkpoint::alias(const std::string& part, std::vector<std::string> others) {
  aliases_.emplace_back(part, std::move(others));
}

std::vector<std::string> Checkpoint::spellings(const std::string& name) const {
  std::vector<std::string> all = {name};
  for (const auto& [part, others] : aliases_) {
    for (std::string known : std::vector(all)) {
      const size_t at = known.find(part);
      if (at == known.npos) continue;
      for (const auto& other : others)
        all.push_back(std::string(known).replace(at, part.size(), other));
    }
  }
  return all;
}

std::string Checkpoint::stored_name(const std::string& name) const {
  for (const std::string& spelling : spellings(name)) {
    if (has(spelling)) return spelling;
  }
  return name;
}

bool Checkpoint::is_ignored(const std::string& name) const {
  for (const std::string& pattern : ignored_) {
    for (const std::string& spelling : spellings(pattern)) {
      if (matches(name, spelling.c_str())) return true;
    }
  }
  return false;
}

const Checkpoint::Entry* Checkpoint::head() const {
  for (const auto& [name, entry] : entries_) {
    if (is_lm_head(name)) return &entry;
  }
  return nullptr;
}

bool Checkpoint::has_own_head() const {
  const Entry* own = head();
  return own && std::none_of(entries_.begin(), entries_.end(), [&](const auto& other) {
           return is_embedding(other.first) && other.second.bytes == own->bytes;
         });
}

bool Checkpoint::is_head(const std::string& name) const {
  if (!is_embedding(name)) return is_lm_head(name);
  return config_[kTied].flag(!head()) && !has_own_head();
}

Checkpoint::Entry& Checkpoint::find(const std::string& name) {
  const auto found = entries_.find(name);
  if (found != entries_.end()) return found->second;
  if (has(stored_name(name + kTransposed))) {
    fail("%s has %s only transposed; give `quantized_checkpoint` this model's `srcs`",
         folder_.c_str(), name.c_str());
  }
  fail("%s does not match its config.json: it has no tensor %s", folder_.c_str(), name.c_str());
}

Tensor Checkpoint::take(const std::string& name, Shape shape) {
  const Entry& entry = find(name);
  if (entry.shape != std::vector<int64_t>(shape)) {
    fail("%s does not match config.json: %s has shape %s, expected %s", entry.file.c_str(),
         name.c_str(), describe(entry.shape).c_str(), describe(shape).c_str());
  }
  return take(name);
}

Tensor Checkpoint::take(const std::string& name) {
  Entry& entry = find(name);
  const char* file = entry.file.c_str();
  const DLDataType* dtype = type_named(entry.dtype);
  const int rank = entry.shape.size();
  if (!dtype || (is_quantized(*dtype) && (rank != 2 || entry.shape[1] % kBlock != 0))) {
    fail("%s: %s has type %s; F32, F16, BF16 and what `quantized_checkpoint` writes are supported",
         file, name.c_str(), quoted(entry.dtype).c_str());
  }
  if (rank > Tensor::kMaxRank) {
    fail("%s: %s has %d axes, and %d is the most", file, name.c_str(), rank, Tensor::kMaxRank);
  }
  double needed = double(bytes_of(*dtype, kBlock)) / kBlock;  // An integer could overflow.
  for (int64_t size : entry.shape) needed *= size;
  if (needed != entry.bytes.size()) {
    fail("%s is damaged: %s has %zu bytes, but its shape needs %.0f", file, name.c_str(),
         entry.bytes.size(), needed);
  }
  if (needed == 0) fail("%s: %s is empty", file, name.c_str());
  entry.taken = true;
  return {entry.bytes.data(), {kDLCPU, 0}, *dtype, entry.shape.data(), rank};
}

void Checkpoint::release(const std::string& name, int64_t bytes) const {
  const Entry& entry = entries_.at(name);
  entry.mapping->release(entry.bytes.substr(0, bytes));
}

void Checkpoint::require_all_taken() const {
  auto is_taken = [&](const std::string& name) { return has(name) && entries_.at(name).taken; };
  for (const auto& [name, entry] : entries_) {
    // A quantised checkpoint may hold a matrix both ways.
    const std::string plain = untransposed(name);
    if (entry.taken || is_taken(plain) || is_taken(name + kTransposed)) continue;
    if (is_ignored(name) || is_ignored(plain)) continue;
    // Exporters also store RoPE's frequencies, and a copy of tied embeddings.
    if (matches(name, "*.inv_freq")) continue;
    if (is_lm_head(name) && !has_own_head()) continue;
    fail("%s does not match config.json: the model has no use for its tensor %s",
         entry.file.c_str(), quoted(name).c_str());
  }
}

}  // namespace kf
