// Works on one GPU, and leaves the thread's device and context as they were.
//
// cudaSetDevice cannot do that: going back to a device creates a context on it, and replaces one
// that the caller made. So this uses the driver's stack of contexts, which the runtime follows.
// Every name has a prefix, as a kernel's params are macros.
#ifndef KFORGE_DEVICE_H_
#define KFORGE_DEVICE_H_

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
// The emulator defines it. It has one device and no contexts, whatever driver the process holds.
__attribute__((weak, visibility("hidden"))) void kfemu_is_linked(void);
#ifdef __cplusplus
}
#endif

enum { KFI_CURRENT, KFI_DEVICE, KFI_RETAIN, KFI_RELEASE, KFI_PUSH, KFI_POP, KFI_DRIVER_CALLS };

// A function of the driver that the runtime has loaded. Its errors have the runtime's numbers.
static inline void* kfi_driver(int kf_which) {
  static const char* const kf_names[KFI_DRIVER_CALLS] = {
      "cuCtxGetCurrent",          "cuDeviceGet",
      "cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease_v2",
      "cuCtxPushCurrent_v2",      "cuCtxPopCurrent_v2"};
  static void* kf_known[KFI_DRIVER_CALLS];
  void* kf_function = __atomic_load_n(&kf_known[kf_which], __ATOMIC_RELAXED);
  if (kf_function) return kf_function;
  void* kf_library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  kf_function = kf_library ? dlsym(kf_library, kf_names[kf_which]) : NULL;
  __atomic_store_n(&kf_known[kf_which], kf_function, __ATOMIC_RELAXED);
  return kf_function;
}

// The first reference to each context is kept, so that it outlives the work queued in it.
static inline int kfi_primary_context(int kf_ordinal, void** kf_context) {
  static uint64_t kf_kept;
  int kf_device = 0;
  int kf_error = ((int (*)(int*, int))kfi_driver(KFI_DEVICE))(&kf_device, kf_ordinal);
  if (!kf_error) kf_error = ((int (*)(void**, int))kfi_driver(KFI_RETAIN))(kf_context, kf_device);
  if (kf_error || kf_ordinal >= 64) return kf_error;
  const uint64_t kf_bit = (uint64_t)1 << kf_ordinal;
  if (!(__atomic_fetch_or(&kf_kept, kf_bit, __ATOMIC_ACQ_REL) & kf_bit)) return 0;
  return ((int (*)(int))kfi_driver(KFI_RELEASE))(kf_device);
}

// Sets `*kf_entered` if kf_leave_device must follow. A current context on that device is kept.
static inline cudaError_t kf_enter_device(int kf_ordinal, bool* kf_entered) {
  *kf_entered = false;
  if (kfemu_is_linked) return cudaSetDevice(kf_ordinal);
  int kf_current = 0;
  const cudaError_t kf_started = cudaGetDevice(&kf_current);
  if (kf_started != cudaSuccess) return kf_started;
  for (int kf_which = 0; kf_which < KFI_DRIVER_CALLS; kf_which++) {
    if (!kfi_driver(kf_which)) return cudaErrorInsufficientDriver;
  }
  void* kf_context = NULL;
  int kf_error = ((int (*)(void**))kfi_driver(KFI_CURRENT))(&kf_context);
  if (kf_error || (kf_context && kf_current == kf_ordinal)) return (cudaError_t)kf_error;
  kf_error = kfi_primary_context(kf_ordinal, &kf_context);
  if (!kf_error) kf_error = ((int (*)(void*))kfi_driver(KFI_PUSH))(kf_context);
  *kf_entered = !kf_error;
  return (cudaError_t)kf_error;
}

static inline void kf_leave_device(void) {
  void* kf_context;
  ((int (*)(void**))kfi_driver(KFI_POP))(&kf_context);
}

#endif  // KFORGE_DEVICE_H_
