// Gives a kernel's OpenMP team the place of the session's threads.
//
// ONNX Runtime has no call that says how many those are, so the first node to run gives them work,
// and counts who comes. Both kinds of thread spin when idle, and would take each other's cores, so
// each kind sleeps while the other works.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "rules/onnx/ort.h"

// A wait is counted in naps and not in time, so that it lasts longer on a busy machine.
enum { MOST_THREADS = 1024, QUIET_NAPS = 16, NAP_NANOSECONDS = 500000 };

// A small kernel is over within this many reads of a flag, and sooner than a sleep would be.
enum { LOOKS = 50000 };

struct KfTeam {
  KfTeam* next;
  const OrtLogger* session;  // the one thing of a session that all its nodes are shown
  int nodes;
  atomic_int threads;  // 0 until they are counted
  pthread_mutex_t counting;
};

static KfTeam* teams;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// NULL unless a kernel has OpenMP.
static int openmp_threads(void) __attribute__((weakref("omp_get_max_threads")));

// LLVM's OpenMP has these: the milliseconds that an idle thread spins.
static int get_spin_time(void) __attribute__((weakref("kmp_get_blocktime")));
static void set_spin_time(int) __attribute__((weakref("kmp_set_blocktime")));

OrtStatus* kfo_join_team(const KfCustomOp* op, const OrtKernelInfo* info, KfTeam** joined) {
  *joined = NULL;
  if (op->spec->on_gpu || op->callbacks.version < KF_THREADS_API || !openmp_threads) return NULL;
  const OrtLogger* session;
  KFO_TRY(op->api->KernelInfo_GetLogger(info, &session));
  pthread_mutex_lock(&lock);
  KfTeam* team = teams;
  while (team && team->session != session) team = team->next;
  if (!team && (team = malloc(sizeof *team))) {
    *team = (KfTeam){teams, session, .counting = PTHREAD_MUTEX_INITIALIZER};
    teams = team;
  }
  if (team) team->nodes++;
  pthread_mutex_unlock(&lock);
  *joined = team;
  return team ? NULL : op->api->CreateStatus(ORT_FAIL, "out of memory");
}

void kfo_leave_team(KfTeam* team) {
  pthread_mutex_lock(&lock);
  if (team && --team->nodes == 0) {
    KfTeam** link = &teams;
    while (*link != team) link = &(*link)->next;
    *link = team->next;
    free(team);
  }
  pthread_mutex_unlock(&lock);
}

typedef struct {
  atomic_int present;
  atomic_bool over;
} Roll;

// Holds each thread in its first task until no more come, so that it is counted once.
static void answer(void* opaque, size_t task) {
  Roll* roll = opaque;
  if (roll->over) return;
  int seen = ++roll->present;
  for (int naps = 0; naps < QUIET_NAPS && !roll->over; naps++) {
    nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    if (roll->present != seen) seen = roll->present, naps = 0;
  }
  roll->over = true;
}

static OrtStatus* count(KfTeam* team, const OrtApi* api, OrtKernelContext* context) {
  OrtStatus* status = NULL;
  pthread_mutex_lock(&team->counting);
  if (!team->threads) {
    Roll roll = {0};
    status = api->KernelContext_ParallelFor(context, answer, MOST_THREADS, 0, &roll);
    team->threads = roll.present;
  }
  pthread_mutex_unlock(&team->counting);
  return status;
}

typedef struct {
  KfWork work;
  void* argument;
  int threads;
  pthread_t caller;
  atomic_bool running;
  bool done;
  pthread_rwlock_t gate;  // the caller holds it while it works
} Shift;

static void work_once(Shift* shift) {
  if (shift->done) return;
  const int spin = get_spin_time ? get_spin_time() : 0;
  if (spin) set_spin_time(0);
  pthread_rwlock_wrlock(&shift->gate);
  shift->running = true;
  shift->work(shift->argument, shift->threads);
  shift->running = false;
  shift->done = true;
  pthread_rwlock_unlock(&shift->gate);
  if (spin) set_spin_time(spin);
}

static void work_or_rest(void* opaque, size_t task) {
  Shift* shift = opaque;
  if (pthread_equal(pthread_self(), shift->caller)) {
    work_once(shift);
    return;
  }
  for (int look = 0; look < LOOKS; look++) {
    if (!shift->running) return;
  }
  pthread_rwlock_rdlock(&shift->gate);
  pthread_rwlock_unlock(&shift->gate);
}

OrtStatus* kfo_run_on_team(KfTeam* team, const OrtApi* api, OrtKernelContext* context, KfWork work,
                           void* argument) {
  if (team && !team->threads) KFO_TRY(count(team, api, context));
  const int threads = team ? team->threads : 0;
  if (threads <= 1) {
    work(argument, threads);
    return NULL;
  }
  Shift shift = {work, argument, threads, pthread_self(), .gate = PTHREAD_RWLOCK_INITIALIZER};
  KFO_TRY(api->KernelContext_ParallelFor(context, work_or_rest, threads, 0, &shift));
  work_once(&shift);  // The others may have taken every task.
  return NULL;
}
