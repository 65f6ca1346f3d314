#include "models/runtime/api.h"

#include <kforge/host.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "models/runtime/boundary.h"
#include "models/runtime/model.h"

using kf::given, kf::guarded;

// What the functions that were compiled from .tl need. Kernels see to their own.
extern "C" __attribute__((weak)) const uint64_t kfi_model_cpu_features;

namespace {

void require_instructions() {
  const uint64_t missing =
      &kfi_model_cpu_features ? kfi_model_cpu_features & ~kfi_cpu_features() : 0;
  if (!missing) return;
  kf::fail("the model cannot run here: %s; build it with `targets` that this CPU has",
           kfi_cpu_lacks(missing));
}

kf::LoadOptions read_options(const KfModelOptions* options) {
  if (!options) return {};
  if (options->size < offsetof(KfModelOptions, ignored_settings))
    kf::fail("start options from KF_MODEL_OPTIONS_INIT");
  if (options->cpu_threads < 0 || options->context < 0) kf::fail("an option is negative");
  KfModelOptions whole = KF_MODEL_OPTIONS_INIT;
  memcpy(&whole, options, std::min<size_t>(options->size, sizeof whole));
  return {whole.cpu_threads, whole.cuda_device, whole.context, whole.quantize,
          whole.ignored_settings};
}

}  // namespace

const char* kf_model_error(void) { return kf::last_error; }

// A model that declares some defines its own.
__attribute__((weak)) const char* kf_model_entry_points(void) { return "[]"; }

int32_t kf_model_check_device(const KfModelOptions* options) {
  return guarded(-1, [&] {
    const kf::LoadOptions wanted = read_options(options);
    require_instructions();
    kf::open_device(wanted.cpu_threads, wanted.cuda_device);
    return 0;
  });
}

KfModel* kf_model_load(const char* path, const KfModelOptions* options) {
  return guarded<KfModel*>(nullptr, [&] {
    require_instructions();
    return kf::open_model(given(path, "path"), read_options(options));
  });
}

void kf_model_free(KfModel* model) { delete model; }
