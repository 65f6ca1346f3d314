// What UndefinedBehaviorSanitizer's checks of integer arithmetic call.
#include <inttypes.h>

#include "probe.h"

typedef struct {
  const char* file;
  uint32_t line, column;
  const struct {
    uint16_t kind, width_and_sign;
    char name[];
  }* type;
} Operation;

// A value wider than a word comes by its address.
static int64_t value_of(const Operation* operation, uintptr_t handle) {
  const int bits = 1 << (operation->type->width_and_sign >> 1);
  return bits > 64 ? *(const int64_t*)handle : (int64_t)(handle << (64 - bits)) >> (64 - bits);
}

static const char* file_of(const Operation* operation) {
  const char* file = operation->file;
  return file + 2 * (file[0] == '.' && file[1] == '/');
}

#define OVERFLOW(verb, symbol)                                                                  \
  void __ubsan_handle_##verb##_overflow_abort(const Operation* operation, uintptr_t left,       \
                                              uintptr_t right) {                                \
    stop(kFault, "%s:%u: %s: %" PRId64 " %s %" PRId64 " in %s", file_of(operation),             \
         operation->line, right ? "integer overflow" : "division by zero",                      \
         value_of(operation, left), symbol, value_of(operation, right), operation->type->name); \
  }
OVERFLOW(add, "+")
OVERFLOW(sub, "-")
OVERFLOW(mul, "*")
OVERFLOW(divrem, "/")

void __ubsan_handle_negate_overflow_abort(const Operation* operation, uintptr_t value) {
  __ubsan_handle_sub_overflow_abort(operation, 0, value);
}
