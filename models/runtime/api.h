// The C interface of a model that kforge built.
//
// A function that fails returns NULL or -1, and kf_model_error() then says why. An object serves
// one thread at a time.
#ifndef KFORGE_MODEL_H_
#define KFORGE_MODEL_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// One line about this thread's last failure.
const char* kf_model_error(void);

// JSON: each op's signature, and where each kernel was checked.
const char* kf_manifest(void);

// JSON: the name, signature, comment, parameters and results of each kf_call_NAME.
const char* kf_model_entry_points(void);

typedef struct KfModel KfModel;

// Start from KF_MODEL_OPTIONS_INIT.
typedef struct KfModelOptions {
  uint32_t size;        // sizeof(KfModelOptions)
  int32_t cpu_threads;  // the most to use; 0 means one for each usable CPU
  int32_t cuda_device;
  int64_t context;       // tokens to make room for; 0, or more than the model has, means all it has
  const char* quantize;  // "q8_0" or "q4_0" quantises the matrices as they load; NULL leaves them
  const char* ignored_settings;  // of config.json, known to change no result: "a,b.c", or NULL
} KfModelOptions;

#define KF_MODEL_OPTIONS_INIT {sizeof(KfModelOptions), 0, 0, 0, 0, 0}

// Returns 0 if the device that `options` name is there. `options` may be NULL.
int32_t kf_model_check_device(const KfModelOptions* options);

// `path` is a Hugging Face folder, or a .safetensors file in one. `options` may be NULL.
KfModel* kf_model_load(const char* path, const KfModelOptions* options);
void kf_model_free(KfModel* model);

#ifdef __cplusplus
}
#endif

#endif  // KFORGE_MODEL_H_
