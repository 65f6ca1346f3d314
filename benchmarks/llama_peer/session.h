// A llama.cpp model, and one text. Settings other than those given here are its defaults.
#pragma once

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  struct llama_context* context;
  struct llama_batch_ext* batch;
  int vocabulary;
} Session;

static void log_errors(enum ggml_log_level level, const char* text, void* unused) {
  if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

static Session open_session(const char* path, int threads, bool flash, int length) {
  llama_log_set(log_errors, NULL);
  llama_backend_init();
  struct llama_model* model = llama_model_load_from_file(path, llama_model_default_params());
  if (!model) exit(1);
  struct llama_context_params settings = llama_context_default_params();
  settings.n_ctx = length;
  settings.n_threads = settings.n_threads_batch = threads;
  settings.flash_attn_type = flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  struct llama_context* context = llama_init_from_model(model, settings);
  if (!context) exit(1);
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  return (Session){context, llama_batch_ext_init(context), vocabulary};
}

// Returns the logits after the last token.
static const float* step(Session session, const llama_token* tokens, int count, int position) {
  llama_batch_ext_clear(session.batch);
  for (int i = 0; i < count; i++) {
    const llama_pos at = position + i;
    const int index = llama_batch_ext_add_token(session.batch, 0, tokens[i]);
    llama_batch_ext_set_pos(session.batch, index, &at);
  }
  llama_batch_ext_set_output_logits(session.batch, count - 1, true);
  if (llama_process(session.context, LLAMA_PROCESS_TYPE_DECODE, session.batch) != 0) exit(1);
  return llama_get_logits_ith(session.context, -1);
}

static llama_token* parse_tokens(char** words, int count) {
  llama_token* tokens = calloc(count, sizeof *tokens);
  for (int i = 0; i < count; i++) tokens[i] = atoi(words[i]);
  return tokens;
}
