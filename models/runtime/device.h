#pragma once

#include <kforge/abi.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "models/runtime/file.h"
#include "models/runtime/tensor.h"
#include "models/runtime/threads.h"

namespace kf {

// The most sequences that share one call.
constexpr int kMostRows = 16;

inline bool any_nan(const float* values, int64_t count) {
  int found = 0;  // With no early return, it vectorises.
  for (int64_t i = 0; i < count; i++) found |= values[i] != values[i];
  return found;
}

// Where tensors live. Each backend links one implementation, which frees all its memory at the end.
class Device {
 public:
  virtual ~Device() = default;

  virtual DLDevice id() const = 0;
  virtual void* stream() const { return nullptr; }

  // The most CPU threads that its kernels may use.
  virtual int threads() const { return 1; }
  ThreadGovernor& governor() { return governor_ ? *governor_ : governor_.emplace(threads()); }

  // Calls body(i), which must not throw, for each i below `count`, on up to this many threads.
  virtual void spread(int count, int threads, const std::function<void(int)>& body) {
    for (int i = 0; i < count; i++) body(i);
  }

  // Stands around any use of the device. After it, the thread's device is what it was before.
  class Current {
   public:
    explicit Current(Device& device) : device_(device), entered_(device.enter()) {}
    Current(const Current&) = delete;
    ~Current() {
      if (entered_) device_.leave();
    }

   private:
    Device& device_;
    bool entered_;
  };

  // Zeroed, and aligned to KF_SCRATCH_ALIGNMENT.
  virtual void* allocate(int64_t bytes) = 0;

  // Gives back what `allocate` gave, once the kernels that were called have finished.
  virtual void release(void* data) noexcept = 0;

  // Told of each file of weights, once all of them are known to be sound.
  virtual void prepare(const MappedFile&) {}

  // Where kernels can read a weight that lies in a mapped file.
  virtual const void* place(const Tensor& weight) = 0;

  // Where kernels can read a weight that `fill` writes to the host's memory.
  virtual const void* create(int64_t bytes, const std::function<void(void*)>& fill) {
    std::vector<char> host(bytes);
    fill(host.data());
    return place(Tensor(host.data(), {kDLCPU, 0}, {kDLUInt, 8, 1}, {bytes}));
  }

  // `from` may be reused at once.
  virtual void write(void* to, const void* from, int64_t bytes) = 0;

  // Waits for the kernels that were called before.
  virtual void read(void* to, const void* from, int64_t bytes) = 0;

  // Rows of one length, all on the device.
  struct Copies {
    int count;
    int64_t length;
    float* to[kMostRows];
    const float* from[kMostRows];
  };
  virtual void copy(const Copies& rows) = 0;

  struct Choice {
    int32_t index;
    float value;
  };

  // Reads `*index`, and that element of `row` if it is one of the `size` that there are. The value
  // is NaN if any of them is.
  virtual Choice read_choice(const int32_t* index, const float* row, int64_t size) = 0;

  // Keeps the kernels that `calls` calls, in place of any that it kept before, and runs none of
  // them until `replay`. False if the device cannot.
  virtual bool record(const std::function<void()>& calls) { return false; }
  virtual void replay() {}

 private:
  // True if `leave` must follow.
  virtual bool enter() { return false; }
  virtual void leave() {}

  std::optional<ThreadGovernor> governor_;
};

// With no `cpu_threads`, there is one for each usable CPU.
std::unique_ptr<Device> open_device(int cpu_threads, int cuda_device);

}  // namespace kf
