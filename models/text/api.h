// The C interface of a model that kforge built.
//
// A function that fails returns NULL or -1, and kf_model_error() then says why. An object serves
// one thread at a time. Stepping and sampling allocate no memory.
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

typedef struct KfTokenizer KfTokenizer;

// `path` is a tokenizer.json, or a folder that holds one.
KfTokenizer* kf_tokenizer_load(const char* path);
void kf_tokenizer_free(KfTokenizer* tokenizer);

// Tokenises `bytes` bytes of UTF-8, with the tokens that the tokenizer puts around a text (BOS).
// Returns how many tokens there are, and writes as many of them as fit.
int64_t kf_tokenizer_encode(const KfTokenizer* tokenizer, const char* text, int64_t bytes,
                            int32_t* tokens, int64_t capacity);

// The bytes that a token adds to a text, which may be part of a character. They are not followed by
// a zero, and last as long as the tokenizer. Special and unknown tokens have none.
const char* kf_tokenizer_piece(const KfTokenizer* tokenizer, int32_t token, int64_t* bytes);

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

typedef struct KfModelInfo {
  int64_t vocabulary;
  int64_t context;
  int64_t position;  // tokens seen so far
  int64_t cpu_threads;
} KfModelInfo;

// Returns 0 if the device that `options` name is there. `options` may be NULL.
int32_t kf_model_check_device(const KfModelOptions* options);

// `path` is a Hugging Face folder, or a .safetensors file in one. `options` may be NULL.
KfModel* kf_model_load(const char* path, const KfModelOptions* options);
void kf_model_free(KfModel* model);

int32_t kf_model_info(const KfModel* model, KfModelInfo* info);

// Appends tokens to the text: a whole prompt, or the one that was just sampled. Returns 0.
int32_t kf_model_step(KfModel* model, const int32_t* tokens, int64_t count);

// The logits for the next token, on the host. They last until the next call with this model.
const float* kf_model_logits(KfModel* model);

// Returns the next token. Temperature 0 is greedy, and then `random` may be NULL. Otherwise set
// *random to a seed before the first call.
int32_t kf_model_sample(KfModel* model, float temperature, float top_p, uint64_t* random);

// 1 if this token ends a text, 0 if not.
int32_t kf_model_ends_text(const KfModel* model, int32_t token);

// Forgets the text, to start another. Returns 0.
int32_t kf_model_reset(KfModel* model);

#ifdef __cplusplus
}
#endif

#endif  // KFORGE_MODEL_H_
