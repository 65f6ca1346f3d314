// A user's program: generates text through the C interface, and counts allocations meanwhile.

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "llama2_cpu.h"

static atomic_long allocations;

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t size) { return allocations++, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return allocations++, __libc_realloc(old, size); }
void* aligned_alloc(size_t to, size_t size) { return allocations++, __libc_memalign(to, size); }
int posix_memalign(void** result, size_t to, size_t size) {
  return (*result = aligned_alloc(to, size)) == NULL;
}

static int failed(void) { return fprintf(stderr, "%s\n", kf_model_error()); }

int main(int argc, char** argv) {
  KfModelOptions options = KF_MODEL_OPTIONS_INIT;
  // OpenMP allocates when a team changes size, as it does on a busy machine.
  options.cpu_threads = 1;
  KfTokenizer* tokenizer = kf_tokenizer_load(argv[1]);
  KfModel* model = kf_model_load(argv[1], &options);
  if (!tokenizer || !model) return failed();
  int32_t tokens[256];
  const int64_t prompt = kf_tokenizer_encode(tokenizer, argv[2], strlen(argv[2]), tokens, 256);

  const long while_loading = allocations;
  uint64_t random = 7;
  if (kf_model_step(model, tokens, prompt) != 0) return failed();
  for (int i = 0; i < 30; i++) {
    if (kf_model_sample(model, 0, 1, NULL) < 0 || !kf_model_logits(model)) return failed();
    tokens[i] = kf_model_sample_top_k(model, 0.8f, 40, 0.9f, &random);
    if (kf_model_step(model, tokens + i, 1) != 0) return failed();
  }
  const long while_running = allocations - while_loading;

  printf("%ld %ld", while_loading, while_running);
  for (int i = 0; i < 30; i++) printf(" %d", tokens[i]);
  kf_model_free(model);
  kf_tokenizer_free(tokenizer);
  return 0;
}
