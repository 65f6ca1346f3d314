// Prints how often calls allocate: small ones with two threads, and then large ones with one.

#include <stdio.h>

#include "shares_cpu.h"

static long allocations;

void* __libc_malloc(size_t);
void* malloc(size_t size) { return allocations++, __libc_malloc(size); }

static long count(int64_t rows, int threads) {
  static float from[4096][64], to[4096][64];
  int64_t shape[] = {rows, 64};
  DLTensor x = {from, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape}, y = x;
  y.data = to;
  KfContext context = KF_CONTEXT_INIT;
  context.threads = threads;
  long before = 0;
  // The first call starts OpenMP's runtime.
  for (int call = 0; call < 3; call++) {
    if (kf_shares(&context, &x, &y) != KF_OK) return -1;
    if (call == 0) before = allocations;
  }
  return allocations - before;
}

int main(void) {
  const long small = count(64, 2), alone = count(4096, 1);
  printf("%ld %ld\n", small, alone);
}
