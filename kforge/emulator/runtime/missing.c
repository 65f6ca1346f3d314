// Any program links. A call to a function that the runtime does not define ends the run, by name.
#include <string.h>

void kfemu_missing(const char* library, const char* function);

static void Missing(const char* function) {
  const char* library = strncmp(function, "cublas", 6) == 0 ? "cuBLAS"
                        : strncmp(function, "cuda", 4) == 0 ? "this part of the runtime API"
                                                            : "the driver API";
  kfemu_missing(library, function);
}

#define FUNCTION(name) \
  __attribute__((weak, visibility("protected"))) void name(void) { Missing(#name); }

#include "kforge/emulator/functions.inc"
