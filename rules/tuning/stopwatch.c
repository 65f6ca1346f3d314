// The timing loop. It is native so that a call of a hundred nanoseconds is not lost in Python's.
#include <kforge/abi.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

typedef int32_t (*PackedEntry)(KfContext* ctx, void** arguments);

enum { kRestore = 1, kEndAtTheStart = 2 };

typedef struct {
  DLTensor* tensor;
  char* copies;  // Each call is given the next one.
  int64_t count, stride, next;
  const char* original;  // NULL unless calls change it
  int64_t size;
  // Each call starts further into the random values, so that no part of a result can be replayed.
  int64_t step, steps, turn, offset;
} Operand;

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// Returns the nanoseconds that `calls` calls took, or minus the error code of one that failed.
int64_t kf_time_calls(PackedEntry entry, KfContext* ctx, void** arguments, Operand* operands,
                      int64_t operand_count, int64_t calls, int64_t flags) {
  Operand* const end = operands + operand_count;

  int64_t elapsed = 0, start = now_ns();
  for (int64_t call = 0; call < calls; call++) {
    const bool is_last = call == calls - 1;
    for (Operand* operand = operands; operand < end; operand++) {
      if (++operand->turn > operand->steps) operand->turn = 1;
      operand->offset = is_last && flags & kEndAtTheStart ? 0 : operand->turn * operand->step;
      operand->tensor->data = operand->copies + operand->next * operand->stride + operand->offset;
      if (++operand->next == operand->count) operand->next = 0;
    }
    int32_t code = entry(ctx, arguments);
    if (code != KF_OK) return -code;
    if (is_last || !(flags & kRestore)) continue;

    // After the call, not before it: a cold copy has left the cache again by its next turn.
    elapsed += now_ns() - start;
    for (Operand* operand = operands; operand < end; operand++) {
      if (operand->original)
        memcpy(operand->tensor->data, operand->original + operand->offset, operand->size);
    }
    start = now_ns();
  }
  return elapsed + now_ns() - start;
}

// Reads `count` words as several streams at once, which a core needs to reach its bandwidth.
uint64_t kf_read_words(const uint64_t* words, int64_t count) {
  enum { kStreams = 4, kLine = 8 };
  const int64_t length = count / (kStreams * kLine) * kLine;
  uint64_t sums[kLine] = {0};
  for (int64_t i = 0; i < length; i += kLine) {
    for (int stream = 0; stream < kStreams; stream++) {
      for (int word = 0; word < kLine; word++) sums[word] += words[stream * length + i + word];
    }
  }
  for (int word = 1; word < kLine; word++) sums[0] += sums[word];
  return sums[0];
}
