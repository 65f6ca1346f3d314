// Embeddings of texts, pooled and normalised as the checkpoint says.
#ifndef KFORGE_EMBEDDING_H_
#define KFORGE_EMBEDDING_H_

#include "models/runtime/api.h"

#ifdef __cplusplus
extern "C" {
#endif

// How many floats one text's embedding has.
int64_t kf_model_embedding_size(const KfModel* model);

// Writes `count` embeddings, one after another, and returns 0. Text i is bytes[i] bytes of UTF-8,
// or ends at a zero if `bytes` is NULL. Each is cut to `max_tokens`, or if that is 0 to the length
// that the checkpoint names.
int32_t kf_model_embed(KfModel* model, const char* const* texts, const int64_t* bytes,
                       int64_t count, int64_t max_tokens, float* embeddings);

#ifdef __cplusplus
}
#endif

#endif  // KFORGE_EMBEDDING_H_
