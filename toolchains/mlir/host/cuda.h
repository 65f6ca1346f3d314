// Included before the C that calls an MLIR kernel on a GPU. It registers and launches device code
// through the same calls of the CUDA runtime as the host half of a .cu file, so either cudart or
// the emulator can serve it. It declares them itself: CUDA's headers take far longer to compile
// than the rest of the file.
//
// KF_MLIR_FATBIN is the path of the device code. An emulated build has none.
#pragma once

#include "call.h"

typedef struct {
  unsigned x, y, z;
} KfMlirDim3;

void** __cudaRegisterFatBinary(void* wrapper);
void __cudaRegisterFatBinaryEnd(void** module);
void __cudaUnregisterFatBinary(void** module);
void __cudaRegisterFunction(void** module, const void* handle, const char* symbol, const char* name,
                            int thread_limit, void* thread, void* block, void* block_size,
                            void* grid_size, int* warp_size);
int cudaLaunchKernel(const void* handle, KfMlirDim3 grid, KfMlirDim3 block, void** arguments,
                     size_t shared_bytes, void* stream);
int cudaMallocAsync(void** memory, size_t bytes, void* stream);
int cudaFreeAsync(void* memory, void* stream);
int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, void* stream);
int cudaMemsetAsync(void* memory, int value, size_t bytes, void* stream);
int cudaStreamIsCapturing(void* stream, int* status);
int cudaStreamSynchronize(void* stream);
const char* cudaGetErrorString(int error);
int atexit(void (*function)(void));

#ifdef KF_MLIR_FATBIN
__asm__(
    ".pushsection .nv_fatbin, \"a\"\n"
    ".balign 8\n"
    "kf_mlir_fatbin: .incbin \"" KF_MLIR_FATBIN
    "\"\n"
    ".popsection");
extern const char kf_mlir_fatbin[] __attribute__((visibility("hidden")));
#else
static const char kf_mlir_fatbin[8];
#endif

static struct {
  int magic, version;
  const void *code, *unused;
} kf_mlir_wrapper __attribute__((section(".nvFatBinSegment"), aligned(8))) = {0x466243b1, 1,
                                                                              kf_mlir_fatbin, NULL};

static void** kf_mlir_module;

static void kf_mlir_unregister(void) { __cudaUnregisterFatBinary(kf_mlir_module); }

// The address of each element of `names` becomes that kernel's handle.
static inline void kf_mlir_register(const char* const* names, size_t count) {
  kf_mlir_module = __cudaRegisterFatBinary(&kf_mlir_wrapper);
  for (size_t i = 0; i < count; i++) {
    __cudaRegisterFunction(kf_mlir_module, &names[i], names[i], names[i], -1, NULL, NULL, NULL,
                           NULL, NULL);
  }
  __cudaRegisterFatBinaryEnd(kf_mlir_module);
  atexit(kf_mlir_unregister);
}

// After a failure nothing more is launched. The caller finds it with cudaGetLastError.
static inline void kf_mlir_launch(const void* handle, const int64_t sizes[6], size_t shared_bytes,
                                  void** arguments) {
  unsigned narrow[6];
  for (int i = 0; i < 6; i++) {
    if (sizes[i] <= 0 || kf_mlir_call.error) return;
    narrow[i] = (unsigned)min(sizes[i], UINT32_MAX);  // Too large stays too large.
  }
  KfMlirDim3 grid = {narrow[0], narrow[1], narrow[2]}, block = {narrow[3], narrow[4], narrow[5]};
  kf_mlir_call.launched = true;
  kf_mlir_call.error =
      cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, kf_mlir_call.stream);
}

// `memref.copy`, between contiguous memrefs.
void kf_mlir_copy(void* to, const void* from, size_t bytes) {
  const int device_to_device = 3;
  if (kf_mlir_call.error || !bytes) return;
  kf_mlir_call.error = cudaMemcpyAsync(to, from, bytes, device_to_device, kf_mlir_call.stream);
}

static void* kf_mlir_allocate(size_t bytes) {
  void* memory = NULL;
  if (!kf_mlir_call.error) {
    kf_mlir_call.error = cudaMallocAsync(&memory, bytes, kf_mlir_call.stream);
  }
  return kf_mlir_call.error ? NULL : memory;
}

static void kf_mlir_release(void* memory) { cudaFreeAsync(memory, kf_mlir_call.stream); }

// Before a kernel that has checks. Those that run on the device get a cell for their number.
// A stream that is being captured cannot be waited for. The cell is then NULL, so that a failure
// faults the graph's launch.
static inline int32_t* kf_mlir_watch(bool on_device) {
  int capturing = 0;
  kf_mlir_call.failure = 0;
  kf_mlir_call.cell = NULL;
  kf_mlir_call.launched = false;
  if (on_device) kf_mlir_call.error = cudaStreamIsCapturing(kf_mlir_call.stream, &capturing);
  if (on_device && !capturing) kf_mlir_call.cell = (int32_t*)kf_mlir_allocate(sizeof(int32_t));
  if (kf_mlir_call.cell) {
    kf_mlir_call.error =
        cudaMemsetAsync(kf_mlir_call.cell, 0, sizeof(int32_t), kf_mlir_call.stream);
  }
  return kf_mlir_call.cell;
}

void kf_mlir_set_failure(int64_t number) { kf_mlir_call.failure = (int32_t)number; }

// Waits for the launches that may have failed.
int64_t kf_mlir_failure(void) {
  const int device_to_host = 2;
  if (kf_mlir_call.cell && kf_mlir_call.launched && !kf_mlir_call.failure && !kf_mlir_call.error) {
    kf_mlir_call.launched = false;
    kf_mlir_call.error = cudaMemcpyAsync(&kf_mlir_call.failure, kf_mlir_call.cell, sizeof(int32_t),
                                         device_to_host, kf_mlir_call.stream);
    if (!kf_mlir_call.error) kf_mlir_call.error = cudaStreamSynchronize(kf_mlir_call.stream);
  }
  return kf_mlir_call.failure;
}

static inline int32_t kf_mlir_watched(void) {
  const int32_t failure = (int32_t)kf_mlir_failure();
  if (kf_mlir_call.cell) kf_mlir_release(kf_mlir_call.cell);
  return failure;
}
