// How many threads a session has. ONNX Runtime has no call that says, so the first node to run
// gives work to the session's pool, and counts who comes.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "rules/onnx/ort.h"

// A wait is counted in naps and not in time, so that it lasts longer on a busy machine.
enum { MOST_THREADS = 1024, QUIET_NAPS = 16, NAP_NANOSECONDS = 500000 };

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

OrtStatus* kfo_team_size(KfTeam* team, const OrtApi* api, OrtKernelContext* context,
                         int32_t* threads) {
  OrtStatus* status = NULL;
  if (team && !team->threads) {
    pthread_mutex_lock(&team->counting);
    if (!team->threads) {
      Roll roll = {0};
      status = api->KernelContext_ParallelFor(context, answer, MOST_THREADS, 0, &roll);
      team->threads = roll.present;
    }
    pthread_mutex_unlock(&team->counting);
  }
  *threads = team ? team->threads : 0;
  return status;
}
