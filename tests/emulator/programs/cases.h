// Many cases share one program, since compiling costs far more than running: `program CASE`.
#pragma once

#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

struct Case {
  Case(const char* name, void (*run)()) : name(name), run(run), next(first) { first = this; }
  const char* name;
  void (*run)();
  Case* next;
  static inline Case* first = nullptr;
};

#define CASE(name)                                 \
  static void case_##name();                       \
  static Case register_##name(#name, case_##name); \
  static void case_##name()

// On the host or in a kernel, where the emulator reports it.
#define EXPECT(...) assert((__VA_ARGS__))
#define OK(call) EXPECT((call) == cudaSuccess)

template <class T>
T* OnDevice(size_t count, T (*value)(int) = nullptr) {
  T* host = static_cast<T*>(calloc(count, sizeof(T)));
  for (size_t i = 0; value && i < count; ++i) host[i] = value(i);
  T* device;
  EXPECT(cudaMalloc(&device, count * sizeof(T)) == cudaSuccess);
  EXPECT(cudaMemcpy(device, host, count * sizeof(T), cudaMemcpyHostToDevice) == cudaSuccess);
  free(host);
  return device;
}

template <class T>
T* Counting(size_t count) {
  return OnDevice<T>(count, [](int i) { return T(i); });
}

template <class T>
T Fetch(const T* device) {
  T value;
  EXPECT(cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost) == cudaSuccess);
  return value;
}

inline cudaStream_t NewStream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline cudaEvent_t Recorded(cudaStream_t stream) {
  cudaEvent_t event;
  OK(cudaEventCreate(&event));
  OK(cudaEventRecord(event, stream));
  return event;
}

// Runs `body` in one block, and checks that every thread got to its end.
template <class Body>
__global__ void Each(Body body, int* finished) {
  body(int(threadIdx.x));
  atomicAdd(finished, 1);
}

template <class Body>
void InBlock(int threads, Body body, size_t shared = 0) {
  int* finished = OnDevice<int>(1);
  Each<<<1, threads, shared>>>(body, finished);
  EXPECT(Fetch(finished) == threads);
}

#define THREADS(t) [=] __device__(int t)

// Hides a constant from the compiler, so that the emulator does the arithmetic.
template <class T>
__device__ T Opaque(T value) {
  volatile T copy = value;
  return copy;
}

int main(int argc, char** argv) {
  for (Case* each = Case::first; each; each = each->next) {
    if (argc == 2 && strcmp(each->name, argv[1]) == 0) return each->run(), 0;
  }
  return 2;
}
