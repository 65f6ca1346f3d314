// Writes llama.cpp's logits as f32: after a batch of the first tokens, and after each later one.
//
// usage: logits MODEL.gguf THREADS FLASH_ATTENTION BATCH TOKEN...

#include "session.h"

int main(int argc, char** argv) {
  if (argc < 6) return 2;
  const int count = argc - 5;
  const llama_token* tokens = parse_tokens(argv + 5, count);
  const Session session = open_session(argv[1], atoi(argv[2]), atoi(argv[3]), count);
  for (int at = 0, size = atoi(argv[4]); at + size <= count; at += size, size = 1) {
    fwrite(step(session, tokens + at, size, at), sizeof(float), session.vocabulary, stdout);
  }
  return fflush(stdout) != 0;
}
