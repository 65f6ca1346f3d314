// Compiled with the flags of a model's own functions, to say what they need of a CPU.

#include <kforge/cpu.h>

const uint64_t kfi_model_cpu_features = KF_COMPILED_CPU_FEATURES;
