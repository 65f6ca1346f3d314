#pragma once

#include <list>
#include <map>
#include <string>
#include <vector>

#include "models/runtime/file.h"
#include "models/runtime/json.h"
#include "models/runtime/tensor.h"

namespace kf {

// In a quantised checkpoint's "__metadata__": its version, and the type of each tensor of blocks.
constexpr char kVersionKey[] = "kforge.version", kVersion[] = "1", kTypeKey[] = "kforge.type.";

// Blocks cannot be transposed, so a matrix that was before it was quantised has this after its
// name.
constexpr char kTransposed[] = ".T";
std::string untransposed(const std::string& name);

constexpr std::string_view kTied = "tie_word_embeddings";

// As a checkpoint spells it.
const char* name_of(DLDataType dtype);

// Whether a tensor's name fits a pattern, in which * is any text.
bool matches(const std::string& name, const char* pattern);

// A Hugging Face checkpoint: config.json beside one safetensors file, or several with an index.
class Checkpoint {
 public:
  // `path` is the folder, or a .safetensors file in it.
  explicit Checkpoint(const std::string& path);

  const std::string& folder() const { return folder_; }
  const JsonFile& config() const { return config_; }
  const std::list<MappedFile>& files() const { return files_; }
  std::vector<std::string> names() const;

  // See Loader's functions of these names.
  void alias(const std::string& part, std::vector<std::string> others);
  void ignore(const std::string& pattern) { ignored_.push_back(pattern); }
  std::vector<std::string> spellings(const std::string& name) const;
  bool is_ignored(const std::string& name) const;

  // The spelling of the name that it has, or else the name itself. All that follows takes those.
  std::string stored_name(const std::string& name) const;
  bool has(const std::string& name) const { return entries_.count(name); }

  // Whether it has an lm_head.weight that is no copy of the embeddings.
  bool has_own_head() const;

  // Whether this is the matrix that gives the logits, which may also be the embeddings.
  bool is_head(const std::string& name) const;

  // A tensor in the mapped file, which must have `shape` if one is given. It may be unaligned.
  Tensor take(const std::string& name);
  Tensor take(const std::string& name, Shape shape);

  // Gives back the pages that hold the first `bytes` of a tensor.
  void release(const std::string& name, int64_t bytes) const;

  // Fails if a weight was never taken: then the model is not the one that was trained.
  void require_all_taken() const;

 private:
  struct Entry {
    std::string file, dtype;
    std::vector<int64_t> shape;  // in weights, not in bytes of blocks
    std::string_view bytes;
    const MappedFile* mapping;
    bool taken = false;
  };

  const Entry* head() const;
  Entry& find(const std::string& name);
  static void read_blocks(const Json& type, const Json& tensor, Entry& entry);
  void read_shards(const std::string& index_path);
  void read_file(const std::string& path);

  std::string folder_;
  JsonFile config_;
  std::list<MappedFile> files_;
  std::map<std::string, Entry> entries_;
  std::vector<std::pair<std::string, std::vector<std::string>>> aliases_;
  std::vector<std::string> ignored_;
};

}  // namespace kf
