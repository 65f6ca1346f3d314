#include <kforge/device.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "models/runtime/cuda_graph.h"
#include "models/runtime/device.h"
#include "models/runtime/error.h"

namespace kf {
namespace {

void check(cudaError_t status, const char* doing) {
  if (status != cudaSuccess) fail("CUDA failed to %s: %s", doing, cudaGetErrorString(status));
}

// `choice` is memory of the host, so that one wait brings both numbers.
__global__ void send_choice(const int32_t* index, const float* row, int64_t size,
                            Device::Choice* choice) {
  int found = 0;
  for (int64_t i = threadIdx.x; i < size; i += blockDim.x) found |= row[i] != row[i];
  found = __syncthreads_or(found);
  if (threadIdx.x > 0) return;
  *choice = {*index, found ? NAN : *index >= 0 && *index < size ? row[*index] : 0};
}

__global__ void copy_rows(Device::Copies rows) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < rows.length) rows.to[blockIdx.y][i] = rows.from[blockIdx.y][i];
}

class Cuda : public Device {
 public:
  explicit Cuda(int index) : index_(index) {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess || count == 0) {
      fail(
          "no usable CUDA GPU was found (%s); run the CPU model, or pass --config=emulate to "
          "kforge",
          cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
    }
    if (index < 0 || index >= count) {
      fail("there is no CUDA device %d: this machine's are numbered 0 to %d", index, count - 1);
    }
    const Current current(*this);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
    check(cudaMallocHost(&choice_, sizeof *choice_), "allocate pinned memory");
  }

  ~Cuda() override {
    bool entered;
    if (kf_enter_device(index_, &entered) != cudaSuccess) return;
    cudaStreamSynchronize(stream_);
    graph_.reset();
    for (void* data : allocations_) cudaFree(data);
    cudaFreeHost(choice_);
    cudaStreamDestroy(stream_);
    if (entered) kf_leave_device();
  }

  DLDevice id() const override { return {kDLCUDA, index_}; }
  void* stream() const override { return stream_; }

  void* allocate(int64_t bytes) override {
    void* data = reserve(bytes);
    check(cudaMemsetAsync(data, 0, bytes, stream_), "clear memory");
    return data;
  }

  // A fault of the device stays, so the next call reports it.
  void release(void* data) noexcept override {
    bool entered;
    if (kf_enter_device(index_, &entered) != cudaSuccess) return;
    cudaStreamSynchronize(stream_);
    allocations_.erase(std::find(allocations_.begin(), allocations_.end(), data));
    cudaFree(data);
    if (entered) kf_leave_device();
  }

  const void* place(const Tensor& weight) override {
    void* data = reserve(weight.bytes());
    send_pageable(data, weight.data(), weight.bytes());
    return data;
  }

  // The caller may have pinned `from`, which CUDA would then read only when the stream gets there.
  void write(void* to, const void* from, int64_t bytes) override {
    char pageable[1024];
    for (int64_t done = 0; done < bytes; done += sizeof pageable) {
      const int64_t size = std::min<int64_t>(sizeof pageable, bytes - done);
      memcpy(pageable, static_cast<const char*>(from) + done, size);
      send_pageable(static_cast<char*>(to) + done, pageable, size);
    }
  }

  void read(void* to, const void* from, int64_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_), "copy from the GPU");
    check(cudaStreamSynchronize(stream_), "run the model");
  }

  void copy(const Copies& rows) override {
    copy_rows<<<dim3(rows.length / 256 + 1, rows.count), 256, 0, stream_>>>(rows);
    check(cudaGetLastError(), "launch a kernel");
  }

  Choice read_choice(const int32_t* index, const float* row, int64_t size) override {
    send_choice<<<1, 1024, 0, stream_>>>(index, row, size, choice_);
    check(cudaGetLastError(), "launch a kernel");
    check(cudaStreamSynchronize(stream_), "run the model");
    return *choice_;
  }

  bool record(const std::function<void()>& calls) override {
    return graph_->capture(stream_, calls);
  }
  void replay() override { check(graph_->launch(stream_), "launch a graph"); }

 private:
  bool enter() override {
    bool entered;
    check(kf_enter_device(index_, &entered), "select the device");
    return entered;
  }
  void leave() override { kf_leave_device(); }

  // A copy from pageable memory has been staged by the time the call returns.
  void send_pageable(void* to, const void* from, int64_t bytes) {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_), "copy to the GPU");
  }

  void* reserve(int64_t bytes) {
    void* data = nullptr;
    check(cudaMalloc(&data, bytes), "allocate memory for the model");
    allocations_.push_back(data);
    return data;
  }

  int index_;
  cudaStream_t stream_ = nullptr;
  Choice* choice_ = nullptr;
  std::optional<CudaGraph> graph_{std::in_place};  // to be destroyed on its device
  std::vector<void*> allocations_;
};

}  // namespace

std::unique_ptr<Device> open_device(int, int cuda_device) {
  return std::make_unique<Cuda>(cuda_device);
}

}  // namespace kf
