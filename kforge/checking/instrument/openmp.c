// OpenMP, as clang calls it. Every schedule is fixed, and parts of a loop go round the team.
//
// A kernel that calls for more than this does not link, and its verdict says so.
#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "probe.h"

enum { kMostShared = 64, kChunked = 33, kScheduleBits = 0xff, kFirstOrdered = 64 };

typedef struct {
  int size, arrived, finished;
  uint32_t barriers;
  Clock forked, met[2], joined;
  void* body;
  void* shared[kMostShared];
} Team;

// A thread's place in its innermost team.
typedef struct Member {
  struct Member* outer;
  Team* team;  // NULL for a team of one
  int index;
  uint64_t next, count, chunk, stride, first;  // of a loop that it takes a part at a time
} Member;

static __thread Member* member;
static __thread Member alone;
static __thread int wanted_once, wanted = 2;

static Member* me(void) { return member ? member : &alone; }

int omp_get_thread_num(void) { return me()->index; }
int omp_get_num_threads(void) { return me()->team ? me()->team->size : 1; }
int omp_get_max_threads(void) { return wanted; }
int omp_get_num_procs(void) { return 2; }
void omp_set_num_threads(int count) { wanted = count; }
void omp_set_dynamic(int on) {}
double omp_get_wtime(void) { return (double)clock() / CLOCKS_PER_SEC; }

int omp_in_parallel(void) {
  const Member* each = member;
  while (each && !each->team) each = each->outer;
  return each != NULL;
}

void omp_init_lock(int32_t* lock) { *lock = 0; }
void omp_destroy_lock(int32_t* lock) {}
void omp_set_lock(int32_t* lock) { take_lock(lock); }
void omp_unset_lock(int32_t* lock) { give_lock(lock); }

// ---- Teams

#define EIGHT(type) type, type, type, type, type, type, type, type
#define EIGHT_FROM(a) (a)[0], (a)[1], (a)[2], (a)[3], (a)[4], (a)[5], (a)[6], (a)[7]

static void run_body(Team* team, int index) {
  typedef void Body(int*, int*, EIGHT(EIGHT(void*)));  // it ignores those that it does not take
  Member own = {.outer = member, .team = team->size > 1 ? team : NULL, .index = index};
  void** s = team->shared;
  member = &own;
  ((Body*)team->body)(&index, &index, EIGHT_FROM(s), EIGHT_FROM(s + 8), EIGHT_FROM(s + 16),
                      EIGHT_FROM(s + 24), EIGHT_FROM(s + 32), EIGHT_FROM(s + 40),
                      EIGHT_FROM(s + 48), EIGHT_FROM(s + 56));
  member = own.outer;
}

static int wanted_by_team;

static void work_in_team(void* argument) {
  Team* team = argument;
  wanted = wanted_by_team;
  acquire(&team->forked);
  run_body(team, number_of(self) % kLargestTeam);
  settle_doubt();
  release(&team->joined);
  team->finished++;
}

void __kmpc_fork_call(void* place, int count, void* body, ...) {
  const int asked = wanted_once ? wanted_once : wanted;
  Team team = {.size = asked < kLargestTeam ? asked : kLargestTeam, .body = body};
  wanted_once = 0;
  if (count > kMostShared) stop(kOutOfSteps, "a parallel region shares too many variables");
  va_list values;
  va_start(values, body);
  for (int i = 0; i < count; i++) team.shared[i] = va_arg(values, void*);
  va_end(values);
  if (!self || omp_in_parallel() || team.size < 2) return team.size = 1, run_body(&team, 0);

  wanted_by_team = wanted;
  release(&team.forked);
  teams_at_work++;
  for (int index = 1; index < team.size; index++) assign(self + index, work_in_team, &team);
  run_body(&team, 0);
  while (team.finished < team.size - 1) spin();
  teams_at_work--;
  acquire(&team.joined);
}

void __kmpc_fork_call_if(void* place, int count, void* body, int in_parallel, void* shared) {
  if (!in_parallel) wanted_once = 1;
  __kmpc_fork_call(place, 1, body, shared);
}

void __kmpc_serialized_parallel(void) {
  Member* own = __real_calloc(1, sizeof *own);
  own->outer = member, member = own, wanted_once = 0;
}

void __kmpc_end_serialized_parallel(void) {
  Member* own = member;
  member = own->outer;
  __real_free(own);
}

void __kmpc_barrier(void) {
  Team* team = me()->team;
  if (!team) return;
  const uint32_t number = team->barriers;
  release(&team->met[number % 2]);
  if (++team->arrived == team->size) team->arrived = 0, team->barriers++;
  while (team->barriers == number) spin();
  acquire(&team->met[number % 2]);
}

int __kmpc_global_thread_num(void) { return 0; }
void __kmpc_push_num_threads(void* place, int thread, int count) { wanted_once = count; }
void __kmpc_flush(void) { __tsan_atomic_thread_fence(); }
int __kmpc_master(void) { return me()->index == 0; }
int __kmpc_masked(void* place, int thread, int filter) { return me()->index == filter; }
// Not the first thread, on which code that lacks a barrier most often relies.
int __kmpc_single(void) { return me()->index == omp_get_num_threads() - 1; }
void __kmpc_critical(void* place, int thread, int32_t* lock) { take_lock(lock); }
void __kmpc_end_critical(void* place, int thread, int32_t* lock) { give_lock(lock); }

// 1 has each thread add its own share, under the lock.
int __kmpc_reduce_nowait(void* place, int thread, int count, size_t size, void* data, void* combine,
                         int32_t* lock) {
  return me()->team ? take_lock(lock), 1 : 1;
}

void __kmpc_end_reduce_nowait(void* place, int thread, int32_t* lock) {
  if (me()->team) give_lock(lock);
}

int __kmpc_reduce(void*, int, int, size_t, void*, void*, int32_t*)
    __attribute__((alias("__kmpc_reduce_nowait")));

void __kmpc_end_reduce(void* place, int thread, int32_t* lock) {
  __kmpc_end_reduce_nowait(place, thread, lock);
  __kmpc_barrier();
}

// ---- Loops. clang counts their iterations in steps of one.

#define LOOPS(suffix, type, signed_type)                                                    \
  void __kmpc_for_static_init_##suffix(void* place, int thread, int schedule, int* is_last, \
                                       type* lower, type* upper, signed_type* stride,       \
                                       signed_type step, signed_type chunk) {               \
    const uint64_t size = omp_get_num_threads(), index = me()->index;                       \
    const uint64_t count = *upper < *lower ? 0 : *upper - *lower + 1;                       \
    const uint64_t each = count / size, over = count % size;                                \
    if ((schedule & kScheduleBits) == kChunked) {                                           \
      *lower += index * chunk, *upper = *lower + chunk - 1, *stride = size * chunk;         \
      *is_last = index == (count - 1) / chunk % size;                                       \
    } else if (count) {                                                                     \
      *lower += index * each + (index < over ? index : over);                               \
      *upper = *lower + each + (index < over) - 1, *stride = count;                         \
      *is_last = index == (each ? size : over) - 1;                                         \
    }                                                                                       \
  }                                                                                         \
  void __kmpc_dispatch_init_##suffix(void* place, int thread, int schedule, type lower,     \
                                     type upper, signed_type step, signed_type chunk) {     \
    start_loop(schedule, lower, upper < lower ? 0 : upper - lower + 1, chunk);              \
  }                                                                                         \
  int __kmpc_dispatch_next_##suffix(void* place, int thread, int* is_last, type* lower,     \
                                    type* upper, signed_type* stride) {                     \
    Member* own = me();                                                                     \
    if (own->next >= own->count) return 0;                                                  \
    *is_last = own->next + own->chunk >= own->count;                                        \
    *lower = own->first + own->next, *stride = 1;                                           \
    *upper = own->first + (*is_last ? own->count : own->next + own->chunk) - 1;             \
    return own->next += own->stride, 1;                                                     \
  }                                                                                         \
  void __kmpc_dispatch_fini_##suffix(void) {}

// An ordered loop goes to one thread, whole.
static void start_loop(int schedule, uint64_t first, uint64_t count, int64_t chunk) {
  Member* own = me();
  own->first = first, own->count = count;
  own->chunk = (schedule & kScheduleBits) > kFirstOrdered ? count : chunk > 0 ? chunk : 1;
  own->next = own->index * own->chunk, own->stride = omp_get_num_threads() * own->chunk;
}

LOOPS(4, int32_t, int32_t)
LOOPS(4u, uint32_t, int32_t)
LOOPS(8, int64_t, int64_t)
LOOPS(8u, uint64_t, int64_t)

// What needs nothing done here.
void __kmpc_push_proc_bind(void) {}
void __kmpc_for_static_fini(void) {}
void __kmpc_dispatch_deinit(void) {}
void __kmpc_end_master(void) {}
void __kmpc_end_masked(void) {}
void __kmpc_end_single(void) {}
void __kmpc_ordered(void) {}
void __kmpc_end_ordered(void) {}
