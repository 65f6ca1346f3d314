// Runs an instrumented CPU kernel, and stops at a race, an overrun or an integer overflow.
//
// One thread runs at a time, in a fixed order, and vector clocks say which accesses nothing keeps
// apart. So a race is found although it never happens, and on every run. The sanitizers' own
// runtimes cannot do that: two of them do not go together, they need terabytes of address space,
// and which thread takes which part of a loop would be left to luck.
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

#include "trace.h"

// Calls take turns between two callers, each with a team of its own, and nothing orders the two.
enum { kLargestTeam = 67, kThreads = 2 * kLargestTeam };

typedef struct {
  uint32_t of[kThreads];
} Clock;

typedef struct {
  sem_t turn;
  bool started;
  void (*work)(void*);  // NULL while it has none
  void* argument;
  Clock clock;
  uint32_t atomics;
  uintptr_t polled_address;
  uint64_t polled_value;
} Thread;

typedef enum { kFault, kOutOfSteps } Ending;

// In a message, kforge replaces this with the source line of an offset.
#define LINE "{%u}"
#define CALLER() ((uint32_t)kftrace_offset(__builtin_return_address(0)) - 1)

__attribute__((noreturn, format(printf, 2, 3))) static void stop(Ending, const char* format, ...);

// A write is a race only if it changes the value, which is known once it has been made.
static void settle_doubt(void);
static void forget(uintptr_t begin, uintptr_t size);
static void forget_tensors(void);

void* __real_malloc(size_t size);
void* __real_calloc(size_t count, size_t size);
void __real_free(void* memory);
int __real_pthread_create(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
