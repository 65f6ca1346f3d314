// What an entry point and the sealed variants behind it agree on. For generated code only.
// Helpers here and in entry.h start with kfi_, as kf_NAME is the entry point of the op NAME.
#ifndef KFORGE_CALL_H_
#define KFORGE_CALL_H_

#include <stdbool.h>

#include "kforge/abi.h"
#include "kforge/cpu.h"

#define KF_UNUSED __attribute__((unused))

// Of all of a tensor's dimensions but the last, in what its pointer points to.
typedef int64_t KfStrides[7];

// Scratch memory on the CPU. `kf_borrow` gives NULL if it has none to spare.
typedef struct {
  char* (*kf_borrow)(uint64_t);
  void (*kf_give_back)(void);
} KfLender;

// A call whose arguments have passed the op's contract.
typedef struct {
  KfContext* context;
  void* const* arguments;  // in signature order: a tensor's data, or the address of a scalar
  const int64_t* dims;     // in order of first appearance
  int32_t device_id;
  const char* problem;  // why a variant declined or failed; a string that outlives the call
  KfStrides* strides;   // in signature order, for the tensors that some kernel takes strided
  const KfLender* kf_lender;
} KfCall;

// The one global symbol of a sealed object. It is data, so that an entry point can read which
// instructions the code needs without executing any of them.
typedef struct {
  uint64_t cpu_features;
  int32_t (*run)(KfCall*);
} KfVariant;

// The expression language. Division rounds down; by zero it gives 0 and leaves the dividend over.
__extension__ typedef __int128 kfi_wide;

static inline kfi_wide kfi_mod(kfi_wide kf_a, kfi_wide kf_b) {
  if (kf_b == 0) return kf_a;
  bool kf_narrow = kf_a == (int64_t)kf_a && kf_b == (int64_t)kf_b && kf_b > 0;
  kfi_wide kf_rest = kf_narrow ? (int64_t)kf_a % (int64_t)kf_b : kf_a % kf_b;
  return kf_rest != 0 && (kf_rest < 0) != (kf_b < 0) ? kf_rest + kf_b : kf_rest;
}

static inline kfi_wide kfi_div(kfi_wide kf_a, kfi_wide kf_b) {
  if (kf_b == 0) return 0;
  bool kf_narrow = kf_a == (int64_t)kf_a && kf_b == (int64_t)kf_b && kf_a >= 0 && kf_b > 0;
  return kf_narrow ? (int64_t)kf_a / (int64_t)kf_b : (kf_a - kfi_mod(kf_a, kf_b)) / kf_b;
}

static inline double kfi_float_div(double kf_a, double kf_b) { return kf_b == 0 ? 0 : kf_a / kf_b; }

static inline double kfi_float_mod(double kf_a, double kf_b) {
  return kf_a - kf_b * __builtin_floor(kfi_float_div(kf_a, kf_b));
}

#define KF_MIN(a, b) ((a) < (b) ? (a) : (b))
#define KF_MAX(a, b) ((a) > (b) ? (a) : (b))

#endif  // KFORGE_CALL_H_
