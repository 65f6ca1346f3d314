#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "models/runtime/device.h"
#include "models/runtime/error.h"
#include "models/runtime/threads.h"

namespace kf {
namespace {

constexpr int64_t kHugePage = 2 << 20, kSlab = 64 * kHugePage, kLargestEager = 24 * kHugePage;

int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

class Cpu : public Device {
 public:
  explicit Cpu(int threads) {
    // The team starts now, not in the first step. OpenMP's own limits may make it smaller.
#pragma omp parallel num_threads(threads)
#pragma omp master
    threads_ = omp_get_num_threads();
  }

  ~Cpu() override {
    for (const auto& [data, bytes] : mappings_) munmap(data, bytes);
  }

  DLDevice id() const override { return {kDLCPU, 0}; }
  int threads() const override { return threads_; }

  void spread(int count, int threads, const std::function<void(int)>& body) override {
    if (threads == 1) return Device::spread(count, threads, body);
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int i = 0; i < count; i++) body(i);
  }

  // Pages cost nothing until they are touched, so a large KV cache grows with the text. Smaller
  // things get huge pages, which spare them page faults and TLB misses.
  void* allocate(int64_t bytes) override { return map(bytes, bytes <= kLargestEager); }

  void release(void* data) noexcept override {
    const auto mapping = std::find_if(mappings_.begin(), mappings_.end(), [&](const auto& each) {
      return each.first <= data && data < static_cast<char*>(each.first) + each.second;
    });
    munmap(mapping->first, mapping->second);
    mappings_.erase(mapping);
  }

  void prepare(const MappedFile& file) override { file.make_resident(); }

  const void* place(const Tensor& weight) override {
    // Early writers of safetensors did not pad the header.
    const int element = weight.dtype() == kF32 ? 4 : 2;
    if (reinterpret_cast<uintptr_t>(weight.data()) % element == 0) return weight.data();
    return create(weight.bytes(), [&](void* to) { memcpy(to, weight.data(), weight.bytes()); });
  }

  // Weights lie end to end in huge pages, in the order in which the model asks for them.
  const void* create(int64_t bytes, const std::function<void(void*)>& fill) override {
    bytes = round_up(bytes, KF_SCRATCH_ALIGNMENT);
    if (bytes > slab_left_) {
      slab_left_ = round_up(bytes, kSlab);
      slab_ = map(slab_left_, true);
    }
    char* data = slab_;
    slab_ += bytes;
    slab_left_ -= bytes;
    fill(data);
    return data;
  }

  void write(void* to, const void* from, int64_t bytes) override { memcpy(to, from, bytes); }
  void copy(const Copies& rows) override {
    for (int i = 0; i < rows.count; i++) std::copy_n(rows.from[i], rows.length, rows.to[i]);
  }
  Choice read_choice(const int32_t* index, const float* row, int64_t size) override {
    return {*index, any_nan(row, size) ? NAN : *index >= 0 && *index < size ? row[*index] : 0};
  }
  void read(void* to, const void* from, int64_t bytes) override { memcpy(to, from, bytes); }

 private:
  char* map(int64_t bytes, bool huge) {
    void* data = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) fail("out of memory: cannot allocate %.1f MB", bytes / 1e6);
    mappings_.emplace_back(data, bytes + kHugePage);
    char* start = reinterpret_cast<char*>(round_up(reinterpret_cast<intptr_t>(data), kHugePage));
    if (huge) madvise(start, bytes, MADV_HUGEPAGE);
    return start;
  }

  int threads_;
  char* slab_ = nullptr;
  int64_t slab_left_ = 0;
  std::vector<std::pair<void*, size_t>> mappings_;
};

}  // namespace

std::unique_ptr<Device> open_device(int cpu_threads, int) {
  return std::make_unique<Cpu>(usable_cpus(cpu_threads));
}

}  // namespace kf
