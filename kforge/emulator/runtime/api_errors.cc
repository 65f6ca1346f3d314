#include <pthread.h>

#include <cstdio>
#include <cstdlib>

#include "api.h"
#include "stop.h"

namespace kfemu {
namespace {

struct ErrorText {
  cudaError_t error;
  const char *name, *description;
};

#define KFEMU_ERROR(error, description) {error, #error, description}
constexpr ErrorText kErrorTexts[] = {
    KFEMU_ERROR(cudaSuccess, "no error"),
    KFEMU_ERROR(cudaErrorInvalidValue, "invalid argument"),
    KFEMU_ERROR(cudaErrorMemoryAllocation, "out of memory"),
    KFEMU_ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    KFEMU_ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    KFEMU_ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
    KFEMU_ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    KFEMU_ERROR(cudaErrorInvalidDeviceFunction, "invalid device function"),
    KFEMU_ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    KFEMU_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    KFEMU_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    KFEMU_ERROR(cudaErrorNotReady, "device not ready"),
    KFEMU_ERROR(cudaErrorHostMemoryNotRegistered, "the pointer is not registered"),
    KFEMU_ERROR(cudaErrorHostMemoryAlreadyRegistered, "the memory is already registered"),
    KFEMU_ERROR(cudaErrorNotSupported, "operation not supported"),
    KFEMU_ERROR(cudaErrorIllegalState, "the operation is not permitted in the present state"),
    KFEMU_ERROR(cudaErrorStreamCaptureUnsupported, "not permitted while a stream is capturing"),
    KFEMU_ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture"),
    KFEMU_ERROR(cudaErrorStreamCaptureMerge, "two captures would be merged"),
    KFEMU_ERROR(cudaErrorStreamCaptureUnmatched, "the capture did not begin on this stream"),
    KFEMU_ERROR(cudaErrorStreamCaptureUnjoined, "the capture has unjoined work"),
    KFEMU_ERROR(cudaErrorStreamCaptureIsolation, "a dependency would cross the capture"),
    KFEMU_ERROR(cudaErrorStreamCaptureImplicit, "the default stream would depend on a capture"),
    KFEMU_ERROR(cudaErrorCapturedEvent, "the event was last recorded in a capture"),
    KFEMU_ERROR(cudaErrorStreamCaptureWrongThread, "the capture began on another thread"),
    KFEMU_ERROR(cudaErrorGraphExecUpdateFailure, "the graph could not be updated"),
    KFEMU_ERROR(cudaErrorUnknown, "unknown error"),
};
#undef KFEMU_ERROR

ErrorText TextOf(cudaError_t error) {
  for (const ErrorText& text : kErrorTexts) {
    if (text.error == error) return text;
  }
  return {error, "unrecognized error code", "unrecognized error code"};
}

pthread_mutex_t device_mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
thread_local cudaError_t last_error = cudaSuccess;
std::string* last_refusal;
std::string* unchecked_refusal;

__attribute__((destructor)) void FailIfUnchecked() {
  if (unchecked_refusal) {
    Stop(Outcome::kFault, *unchecked_refusal + ", and no cudaGetLastError followed");
  }
}

}  // namespace

DeviceLock::DeviceLock() { pthread_mutex_lock(&device_mutex); }
DeviceLock::~DeviceLock() { pthread_mutex_unlock(&device_mutex); }

cudaError_t Refuse(cudaError_t error, const std::string& why) {
  DeviceLock lock;
  fprintf(stderr, "CUDA emulator: %s: %s\n", TextOf(error).name, why.c_str());
  delete last_refusal;
  last_refusal = new std::string(why);
  return last_error = error;
}

cudaError_t SetLastError(cudaError_t error) { return last_error = error; }

void RequireErrorCheck() {
  if (!unchecked_refusal) unchecked_refusal = new std::string(*last_refusal);
}

KFEMU_EXPORT const char* kfemu_last_refusal() {
  return last_refusal ? last_refusal->c_str() : nullptr;
}

KFEMU_EXPORT cudaError_t cudaPeekAtLastError() {
  DeviceLock lock;
  if (last_error != cudaSuccess) {
    delete unchecked_refusal;
    unchecked_refusal = nullptr;
  }
  return last_error;
}

KFEMU_EXPORT cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

KFEMU_EXPORT const char* cudaGetErrorName(cudaError_t error) { return TextOf(error).name; }
KFEMU_EXPORT const char* cudaGetErrorString(cudaError_t error) { return TextOf(error).description; }

}  // namespace kfemu
