// Text generation. Stepping and sampling allocate no memory.
#ifndef KFORGE_GENERATION_H_
#define KFORGE_GENERATION_H_

#include "models/runtime/api.h"
#include "models/text/tokenizer/api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct KfModelInfo {
  int64_t vocabulary;
  int64_t context;
  int64_t position;  // tokens seen so far
  int64_t cpu_threads;
} KfModelInfo;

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

#endif  // KFORGE_GENERATION_H_
