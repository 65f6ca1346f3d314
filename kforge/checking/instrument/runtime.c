// One translation unit, so that the check of each access inlines.
#define _GNU_SOURCE
#include "probe.h"

// clang-format off
#include "threads.c"
#include "shadow.c"
#include "heap.c"
#include "locks.c"
#include "openmp.c"
#include "overflow.c"
// clang-format on
