#pragma once

#include <string>
#include <string_view>

namespace kf {

bool exists(const std::string& path);
bool is_folder(const std::string& path);
bool same_file(const std::string& a, const std::string& b);

// `path` if it is a folder, and otherwise the folder that holds it.
std::string folder_of(const std::string& path);

// Fails if `path` is a GGUF file, or a folder with such files in place of safetensors.
void refuse_gguf(const std::string& path);

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {data_, size_}; }

  // Reads the file in now, as huge pages where the system can: they decode a fifth faster.
  void make_resident() const;

  // Stops counting the pages around `part` as this process's memory. They can still be read.
  void release(std::string_view part) const;

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace kf
