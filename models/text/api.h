// Text generation. Stepping one sequence and sampling allocate no memory.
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

// The same, but between kernels, about every 50 ms, it calls `interrupted(data)`, and fails if that
// is not 0. Any step that fails once it has begun leaves the text empty.
int32_t kf_model_step_until(KfModel* model, const int32_t* tokens, int64_t count,
                            int32_t (*interrupted)(void* data), void* data);

// The logits for the next token, on the host. They last until the next call with this model.
const float* kf_model_logits(KfModel* model);

// Returns the next token. Temperature 0 is greedy, and then `random` may be NULL. Otherwise set
// *random to a seed before the first call.
int32_t kf_model_sample(KfModel* model, float temperature, float top_p, uint64_t* random);

// The same, among the `top_k` likeliest tokens, or all of them for 0. Top-p applies after that.
int32_t kf_model_sample_top_k(KfModel* model, float temperature, int64_t top_k, float top_p,
                              uint64_t* random);

// 1 if this token ends a text, 0 if not.
int32_t kf_model_ends_text(const KfModel* model, int32_t token);

// Forgets the text, to start another. Returns 0.
int32_t kf_model_reset(KfModel* model);

// The most tokens that a text can have, whatever `model` was given room for.
int64_t kf_model_longest_context(const KfModel* model);

// A model for one more text, which is empty. It shares the weights of `model`, and has room for
// `context` tokens, or with 0 for as many as `model`. Free them in any order. Models that share
// weights serve one thread at a time between them.
KfModel* kf_model_new_sequence(const KfModel* model, int64_t context);

// Appends tokens[i] to the text of sequences[i], with one pass over the weights for up to 16 of
// them. Each gets the very logits that kf_model_step would give it. Returns 0.
int32_t kf_model_step_together(KfModel* const* sequences, const int32_t* tokens, int64_t count);

// Joins the pieces of tokens into valid UTF-8, which ends before the first of its stop strings.
typedef struct KfText KfText;

KfText* kf_text_new(const char* const* stops, int64_t count);
void kf_text_free(KfText* text);

// Returns what has become certain, and sets *ready to its bytes: never part of a character, nor
// what may yet be a stop string. It lasts until the next call. With `last`, nothing is held back.
const char* kf_text_add(KfText* text, const char* piece, int64_t bytes, int32_t last,
                        int64_t* ready);

// 1 once the text has come to a stop string, and otherwise 0.
int32_t kf_text_stopped(const KfText* text);

#ifdef __cplusplus
}
#endif

#endif  // KFORGE_GENERATION_H_
