#include <assert.h>
#include <string.h>

#include "features/threaded.h"
#include "features/twice_program.h"
#include "minus_thrice_program.h"

static int allocations;

void* __real_malloc(size_t size);
void* __wrap_malloc(size_t size) {
  allocations++;
  return __real_malloc(size);
}

static DLTensor vector(void* data, int64_t* size, uint8_t bits) {
  return (DLTensor){data, {kDLCPU, 0}, 1, {kDLFloat, bits, 1}, size, NULL, 0};
}

static void kernels_keep_their_own_symbols(void) {
  float in[3] = {0, 1, 2}, out[2];
  DLTensor x = vector(in, &(int64_t){2}, 32), y = vector(out, &(int64_t){2}, 32);
  x.byte_offset = sizeof(float);
  assert(kf_twice(NULL, &x, &y) == KF_OK && out[0] == 2 && out[1] == 4);
  assert(kf_minus_thrice(NULL, &x, &y) == KF_OK && out[0] == -3 && out[1] == -6);
}

static void refuses(DLTensor x, int32_t status, const char* text) {
  float out[2] = {7, 7};
  DLTensor y = vector(out, &(int64_t){2}, 32);
  KfContext context = KF_CONTEXT_INIT;
  assert(kf_twice(NULL, &x, &y) == status);
  assert(kf_twice(&context, &x, &y) == status);
  assert(strstr(context.error, text));
  assert(out[0] == 7 && out[1] == 7);
}

static void wrong_calls_are_refused(void) {
  float in[8] = {0};
  const DLTensor good = vector(in, &(int64_t){2}, 32);
  DLTensor x;
  refuses(vector(in, good.shape, 64), KF_BAD_DTYPE,
          "twice: the dtype of x must be f32, but is f64");
  refuses(vector(in, &(int64_t){3}, 32), KF_BAD_SHAPE, "y must be f32[N] with N = 3");
  refuses(vector(in, &(int64_t){-2}, 32), KF_BAD_SHAPE, "has shape [-2]");
  refuses(vector(NULL, good.shape, 32), KF_BAD_ARGUMENT, "NULL");
  refuses((x = good, x.ndim = 0, x), KF_BAD_SHAPE, "has shape []");
  refuses((x = good, x.dtype.lanes = 4, x), KF_BAD_DTYPE, "dtype");
  refuses((x = good, x.strides = &(int64_t){2}, x), KF_BAD_LAYOUT, "strided");
  refuses((x = good, x.byte_offset = 1, x), KF_BAD_LAYOUT, "not aligned");
  refuses((x = good, x.device.device_type = kDLCUDA, x), KF_BAD_DEVICE, "cuda:0");

  DLTensor y = vector(in + 1, good.shape, 32);
  assert(kf_twice(NULL, &good, &y) == KF_OVERLAP);
  assert(kf_twice(NULL, &good, NULL) == KF_BAD_ARGUMENT);
  y = vector(in + 2, good.shape, 32);
  assert(kf_twice(NULL, &good, &y) == KF_OK);
  assert(kf_twice(&(KfContext){0}, &good, &y) == KF_BAD_ARGUMENT);
  x = good;
  x.device.device_type = y.device.device_type = kDLCUDA;
  assert(kf_twice(NULL, &x, &y) == KF_BAD_DEVICE);
}

static void given_scratch_is_used(void) {
  static double memory[64] __attribute__((aligned(KF_SCRATCH_ALIGNMENT)));
  double in[4] = {1, 2, 3, 4}, weights[2] = {1, 10}, out[3] __attribute__((aligned(64))) = {0};
  int32_t count = 0;
  DLTensor x = vector(in, &(int64_t){4}, 64), taps = vector(weights, &(int64_t){2}, 64);
  DLTensor y = vector(out, &(int64_t){3}, 64);
  DLTensor team = {&count, {kDLCPU, 0}, 0, {kDLInt, 32, 1}, NULL, NULL, 0};
  KfContext context = KF_CONTEXT_INIT;

  context.flags = KF_DRY_RUN;
  assert(kf_smooth(&context, &x, &taps, &y, &team) == KF_OK && count == 0);
  assert(context.scratch_needed == KF_SCRATCH_ALIGNMENT + 8 * sizeof(double));

  context.flags = 0;
  context.threads = 3;
  assert(kf_smooth(&context, &x, &taps, &y, &team) == KF_OK && out[2] == 34 && count == 3);
  allocations = 0;
  assert(kf_smooth(&context, &x, &taps, &y, &team) == KF_OK && out[2] == 34);
  assert(allocations == 0 && memory[0] == 0);  // The library has kept its own.

  context.scratch = memory;
  context.scratch_bytes = context.scratch_needed;
  allocations = 0;
  assert(kf_smooth(&context, &x, &taps, &y, &team) == KF_OK && memory[0] == 10);
  assert(allocations == 0);
}

int main(void) {
  assert(kf_abi_version() == KF_ABI_VERSION);
  kernels_keep_their_own_symbols();
  wrong_calls_are_refused();
  given_scratch_is_used();
  return 0;
}
