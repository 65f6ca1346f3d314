// Runs a CPU variant's constructors and destructors only on a CPU that has its instructions.
// Otherwise loading a library could crash, though no call would ever reach that variant.
// This file is compiled for any CPU, and sealed into each variant by guard.ld. The check knows
// its functions by their prefix.

#include "kforge/call.h"
#include "kforge/host.h"

typedef void (*Hook)(int, char**, char**);

extern const KfVariant kf_variant;
extern const Hook kfi_init_start[], kfi_init_end[], kfi_fini_start[], kfi_fini_end[];

static bool kfi_can_run(void) { return !(kf_variant.cpu_features & ~kfi_cpu_features()); }

static void kfi_construct(int argc, char** argv, char** env) {
  for (const Hook* hook = kfi_init_start; hook < kfi_init_end && kfi_can_run(); hook++) {
    (*hook)(argc, argv, env);
  }
}

static void kfi_destruct(void) {
  for (const Hook* hook = kfi_fini_end; hook > kfi_fini_start && kfi_can_run(); hook--) {
    hook[-1](0, NULL, NULL);
  }
}

__attribute__((used, section(".init_array.kf_guard"))) static Hook on_load = kfi_construct;
__attribute__((used,
               section(".fini_array.kf_guard"))) static void (*on_unload)(void) = kfi_destruct;
