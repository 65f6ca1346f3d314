// The tool behind `quantized_checkpoint`.
//
// usage: quantize CHECKPOINT q8_0|q4_0 OUTPUT_FOLDER [LAYOUT]

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <vector>

#include "models/quantize/layout.h"
#include "models/runtime/conversion.h"
#include "models/runtime/error.h"
#include "models/runtime/threads.h"

namespace kf {
namespace {

struct Weight {
  std::string name;
  Tensor stored;
  DLDataType dtype;
  bool transposed;

  std::string written_name() const { return transposed ? name + kTransposed : name; }
  int64_t dim(int axis) const { return stored.dim(transposed ? 1 - axis : axis); }
  int64_t bytes() const { return bytes_of(dtype, stored.elements()); }
};

class Output {
 public:
  explicit Output(const std::string& path) : path_(path), file_(path, std::ios::binary) { check(); }

  void write(std::string_view bytes) {
    file_.write(bytes.data(), bytes.size()).flush();
    check();
  }

 private:
  void check() const {
    if (!file_) fail("cannot write %s: %s", path_.c_str(), strerror(errno));
  }

  std::string path_;
  std::ofstream file_;
};

// The layout is described in docs/models.md, and read by Checkpoint.
std::string header(const std::vector<Weight>& weights) {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer json(buffer);
  auto key = [&](const std::string& text) { json.Key(text.data(), text.size()); };
  json.StartObject();
  key("__metadata__");
  json.StartObject();
  key(kVersionKey);
  json.String(kVersion);
  for (const Weight& weight : weights) {
    if (!is_quantized(weight.dtype)) continue;
    key(kTypeKey + weight.written_name());
    json.String(name_of(weight.dtype));
  }
  json.EndObject();
  int64_t offset = 0;
  for (const Weight& weight : weights) {
    const bool blocks = is_quantized(weight.dtype);
    key(weight.written_name());
    json.StartObject();
    key("dtype");
    json.String(blocks ? "U8" : name_of(weight.dtype));
    key("shape");
    json.StartArray();
    for (int axis = 0; axis < weight.stored.rank(); axis++) {
      const int64_t size = weight.dim(axis);
      json.Int64(blocks && axis == 1 ? bytes_of(weight.dtype, size) : size);
    }
    json.EndArray();
    key("data_offsets");
    json.StartArray();
    json.Int64(offset);
    json.Int64(offset += weight.bytes());
    json.EndArray();
    json.EndObject();
  }
  json.EndObject();

  // Spaces align the data as memory from an allocator would be.
  const uint64_t size = (sizeof size + buffer.GetSize() + 255) / 256 * 256 - sizeof size;
  std::string text(reinterpret_cast<const char*>(&size), sizeof size);
  return text.append(buffer.GetString()).append(size - buffer.GetSize(), ' ');
}

// Blocks must run along a matrix's inputs, so one that the model transposes is transposed first.
std::vector<Weight> weights_of(Checkpoint& checkpoint, const Layout& layout, DLDataType format) {
  std::vector<Weight> weights;
  for (const std::string& name : checkpoint.names()) {
    const bool plain = layout.needs_plain(name), transposed = layout.needs_transposed(name);
    if (!plain && !transposed) continue;
    const Tensor stored = checkpoint.take(name);
    const bool turns = transposed && stored.rank() == 2;
    if (plain || !turns) {
      weights.push_back({name, stored, held_type(checkpoint, name, stored, format), false});
    }
    if (turns) {
      weights.push_back({name, stored, transposed_type(checkpoint, name, stored, format), true});
    }
  }
  return weights;
}

void write_weights(const Checkpoint& checkpoint, const std::vector<Weight>& weights,
                   const std::string& path) {
  Output output(path);
  output.write(header(weights));
  std::string converted;
  for (const Weight& weight : weights) {
    if (weight.dtype == weight.stored.dtype()) {
      output.write({static_cast<const char*>(weight.stored.data()), size_t(weight.bytes())});
      continue;
    }
    converted.resize(weight.bytes());
    const auto write = weight.transposed ? convert_transposed : convert;
    write(checkpoint, weight.name, weight.stored, weight.dtype, converted.data(), usable_cpus());
    output.write(converted);
  }
}

void run(const std::string& source, std::string_view format, const std::string& folder,
         const std::string& layout_path) {
  Checkpoint checkpoint(source);
  if (same_file(folder_of(source), folder)) fail("%s is the checkpoint's folder", folder.c_str());
  if (exists(folder_of(source) + "/modules.json")) {
    fail("%s has a modules.json, whose pooling would be lost; quantise it as it loads",
         source.c_str());
  }
  const Layout layout(layout_path, checkpoint);
  write_weights(checkpoint, weights_of(checkpoint, layout, quantization_named(format)),
                folder + "/model.safetensors");
  // A build step's outputs are known beforehand, so an absent file becomes one that says nothing.
  auto copy = [&](const char* name, std::string_view nothing) {
    const std::string path = folder_of(source) + "/" + name;
    Output(folder + "/" + name).write(exists(path) ? MappedFile(path).bytes() : nothing);
  };
  for (const char* name : {"config.json", "generation_config.json", "special_tokens_map.json",
                           "tokenizer.json", "tokenizer_config.json"}) {
    copy(name, "{}\n");
  }
  copy("chat_template.jinja", "");
  mkdir((folder + "/additional_chat_templates").c_str(), 0777);
  copy("additional_chat_templates/tool_use.jinja", "");
}

}  // namespace
}  // namespace kf

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) {
    fprintf(stderr, "usage: quantize CHECKPOINT q8_0|q4_0 OUTPUT_FOLDER [LAYOUT]\n");
    return 2;
  }
  try {
    kf::run(argv[1], argv[2], argv[3], argc == 5 ? argv[4] : "");
    return 0;
  } catch (const std::exception& error) {
    fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
