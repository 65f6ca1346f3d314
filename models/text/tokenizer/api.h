// The model's tokenizer.
#ifndef KFORGE_TOKENIZER_H_
#define KFORGE_TOKENIZER_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct KfTokenizer KfTokenizer;

// `path` is a tokenizer.json, or a folder that holds one.
KfTokenizer* kf_tokenizer_load(const char* path);
void kf_tokenizer_free(KfTokenizer* tokenizer);

// Tokenises `bytes` bytes of UTF-8, with the tokens that the tokenizer puts around a text (BOS).
// Returns how many tokens there are, and writes as many of them as fit.
int64_t kf_tokenizer_encode(const KfTokenizer* tokenizer, const char* text, int64_t bytes,
                            int32_t* tokens, int64_t capacity);

// The same, without the tokens around it.
int64_t kf_tokenizer_encode_bare(const KfTokenizer* tokenizer, const char* text, int64_t bytes,
                                 int32_t* tokens, int64_t capacity);

// The UTF-8 of a whole text's tokens, leaving out special and unknown ones. Returns how many bytes
// it has, and writes as many of them as fit, with no zero after them.
int64_t kf_tokenizer_decode(const KfTokenizer* tokenizer, const int32_t* tokens, int64_t count,
                            char* text, int64_t capacity);

// The bytes that a token adds to a text, which may be part of a character. They are not followed by
// a zero, and last as long as the tokenizer. Special and unknown tokens have none.
const char* kf_tokenizer_piece(const KfTokenizer* tokenizer, int32_t token, int64_t* bytes);

#ifdef __cplusplus
}
#endif

#endif  // KFORGE_TOKENIZER_H_
