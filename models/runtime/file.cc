#include "models/runtime/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "models/runtime/error.h"

namespace kf {

constexpr size_t kHugePage = 2 << 20;

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool is_folder(const std::string& path) {
  struct stat status;
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

bool same_file(const std::string& a, const std::string& b) {
  struct stat first, second;
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

std::string folder_of(const std::string& path) {
  if (is_folder(path)) return path;
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

void refuse_gguf(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code unreadable;  // Whoever reads the path next says so.
  std::string gguf;
  if (fs::is_regular_file(path, unreadable) && MappedFile(path).bytes().substr(0, 4) == "GGUF")
    gguf = path;
  for (const fs::path file : fs::directory_iterator(path, unreadable)) {
    if (file.extension() == ".safetensors") return;
    if (file.extension() == ".gguf" && (gguf.empty() || file < gguf)) gguf = file;
  }
  if (gguf.empty()) return;
  fail(
      "%s is a GGUF file, which is not supported; use the model's safetensors folder, with "
      "--quantize for q8_0 or q4_0",
      gguf.c_str());
}

MappedFile::MappedFile(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail("%s: %s", path.c_str(), strerror(errno));
  struct stat status;
  const bool regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  size_ = regular ? status.st_size : 0;
  void* data = size_ ? mmap(nullptr, size_, PROT_READ, MAP_SHARED, file, 0) : nullptr;
  const int reason = errno;
  close(file);
  if (!regular) fail("%s is not a file", path.c_str());
  if (data == MAP_FAILED) fail("%s cannot be mapped: %s", path.c_str(), strerror(reason));
  data_ = static_cast<char*>(data);
}

MappedFile::~MappedFile() {
  if (data_) munmap(data_, size_);
}

void MappedFile::make_resident() const {
  // These are newer than the C library's headers. A kernel that lacks one just refuses it.
  constexpr int kPopulateRead = 22, kCollapse = 25;
  madvise(data_, size_, MADV_HUGEPAGE);
  if (madvise(data_, size_, kPopulateRead) != 0) madvise(data_, size_, MADV_WILLNEED);
  madvise(data_, size_ / kHugePage * kHugePage, kCollapse);
}

void MappedFile::release(std::string_view part) const {
  // Reading one byte may map a whole huge page around it.
  const size_t offset = part.data() - data_;
  const size_t begin = offset / kHugePage * kHugePage;
  const size_t end = std::min(size_, ((offset + part.size()) / kHugePage + 1) * kHugePage);
  madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

}  // namespace kf
