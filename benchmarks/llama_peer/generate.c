// Greedy generation with llama.cpp, timed and reported as a kforge model's executable does it.
//
// usage: generate MODEL.gguf THREADS FLASH_ATTENTION SKIP STEPS TOKEN...

#include <math.h>
#include <time.h>

#include "session.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static llama_token next(Session session, const llama_token* tokens, int count, int position) {
  const float* logits = step(session, tokens, count, position);
  llama_token best = 0;
  float top = -INFINITY;
  for (llama_token token = 0; token < session.vocabulary; token++) {
    if (logits[token] > top) top = logits[token], best = token;
  }
  return best;
}

int main(int argc, char** argv) {
  if (argc < 7) return 2;
  const int skip = atoi(argv[4]), steps = atoi(argv[5]), count = argc - 6;
  const llama_token* prompt = parse_tokens(argv + 6, count);
  const Session session =
      open_session(argv[1], atoi(argv[2]), atoi(argv[3]), count + 1 + skip + steps);

  // llama.cpp's own benchmark warms up too.
  next(session, prompt, count < 128 ? count : 128, 0);
  llama_memory_clear(llama_get_memory(session.context), true);

  double start = now();
  llama_token token = next(session, prompt, count, 0);
  printf("{\"prefill_tokens_per_s\": %f, \"output_ids\": [%d", count / (now() - start), token);
  for (int i = 0; i < skip + steps; i++) {
    if (i == skip) start = now();
    token = next(session, &token, 1, count + i);
    printf(", %d", token);
  }
  printf("], \"decode_tokens_per_s\": %f}\n", steps / (now() - start));
  return 0;
}
