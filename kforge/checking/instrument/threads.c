// The threads that run a kernel in turns, their clocks, and the harness's way in.
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "probe.h"

enum { kStepsInATurn = 1 << 13, kStackBytes = 8 << 20 };

static Thread threads[kThreads];
static __thread Thread* self;  // NULL in the harness, and in a thread that the kernel started
static bool has_own_threads;   // they run at once, so nothing is watched from then on
static int64_t steps, step_limit;
static sem_t call_ended;
static void (*listener)(Ending, const char*);

static void stop(Ending ending, const char* format, ...) {
  char message[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  if (listener) listener(ending, message);
  fprintf(stderr, "error: %s\n", message);
  _exit(70);
}

static inline bool is_watched(void) { return self && !has_own_threads; }
static inline int number_of(const Thread* thread) { return thread - threads; }

static void join(Clock* into, const Clock* other) {
  for (int i = 0; i < kThreads; i++) {
    into->of[i] = other->of[i] > into->of[i] ? other->of[i] : into->of[i];
  }
}

static void acquire(const Clock* from) {
  if (self) join(&self->clock, from);
}

static void release(Clock* into) {
  if (!self) return;
  join(into, &self->clock);
  self->clock.of[number_of(self)]++;
}

static void await(sem_t* semaphore) {
  while (sem_wait(semaphore)) continue;
}

static Thread* next_with_work(void) {
  for (int ahead = 1; ahead <= kThreads; ahead++) {
    Thread* other = &threads[(number_of(self) + ahead) % kThreads];
    if (other->work) return other;
  }
  return NULL;
}

static void yield(void) {
  if (!self) return (void)sched_yield();
  settle_doubt();
  Thread* next = next_with_work();
  if (next == self) return;
  sem_post(&next->turn);
  await(&self->turn);
}

static inline void take_steps(int64_t count) {
  const int64_t before = steps;
  if ((steps += count) > step_limit) stop(kOutOfSteps, "it took more steps than it was given");
  if (before / kStepsInATurn != steps / kStepsInATurn) yield();
}

static void take_step(void) {
  if (self) take_steps(1);
}

// For a thread that waits: a deadlock then ends as a run that is too long.
static void spin(void) {
  if (self) take_steps(16);
  yield();
}

static void* serve(void* thread) {
  for (self = thread;;) {
    await(&self->turn);
    self->work(self->argument);
    settle_doubt();
    self->work = NULL;
    Thread* next = next_with_work();
    sem_post(next ? &next->turn : &call_ended);
  }
}

// The work starts when the thread's turn comes.
static void assign(Thread* thread, void (*work)(void*), void* argument) {
  thread->work = work, thread->argument = argument, thread->atomics = 0;
  if (thread->started) return;
  thread->started = true;
  thread->clock.of[number_of(thread)] = 1;
  sem_init(&thread->turn, 0, 0);
  pthread_t handle;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  if (__real_pthread_create(&handle, &attributes, serve, thread)) {
    stop(kOutOfSteps, "there is no room for another thread");
  }
}

int __wrap_pthread_create(pthread_t* handle, const pthread_attr_t* attributes, void* (*run)(void*),
                          void* argument) {
  has_own_threads = true;
  return __real_pthread_create(handle, attributes, run, argument);
}

// ---- For the harness

typedef struct {
  int32_t (*entry)(void*, void*);
  void *context, *arguments;
  int32_t status;
} Call;

static void make_call(void* argument) {
  Call* call = argument;
  call->status = call->entry(call->context, call->arguments);
}

// The listener must not return.
KFTRACE_EXPORT void kfprobe_on_stop(void (*function)(Ending, const char*)) { listener = function; }
KFTRACE_EXPORT int64_t kfprobe_steps(void) { return steps; }
KFTRACE_EXPORT bool kfprobe_has_own_threads(void) { return has_own_threads; }

KFTRACE_EXPORT int32_t kfprobe_call(int32_t (*entry)(void*, void*), void* context, void* arguments,
                                    int caller, int64_t most_steps) {
  Call call = {entry, context, arguments, 0};
  Thread* thread = &threads[caller % 2 * kLargestTeam];
  steps = 0, step_limit = most_steps;
  kftrace_on_step = take_step;
  sem_init(&call_ended, 0, 0);
  assign(thread, make_call, &call);
  sem_post(&thread->turn);
  await(&call_ended);
  forget((uintptr_t)context, *(const uint32_t*)context);  // a KfContext starts with its size
  forget_tensors();
  return call.status;
}
