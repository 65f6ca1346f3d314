// Atomic operations and locks: the ways, besides OpenMP's, in which threads order their accesses.
#include <errno.h>

#include "probe.h"

enum { kSyncObjects = kPage / kWord, kEagerYields = 32 };

// By the place in a page, which is the same in every process. Sharing one can only hide a race.
static Clock sync_objects[kSyncObjects];
static bool has_fences;  // then a relaxed operation may order accesses too

static Clock* clock_at(const volatile void* address) {
  return &sync_objects[(uintptr_t)address / kWord % kSyncObjects];
}

static void before_atomic(const volatile void* address, int size, bool writes, int order,
                          uint32_t line) {
  if (!is_watched()) return;
  // Others get an early turn at a counter of work, or the first thread would take all of it.
  if (writes && self->atomics++ < kEagerYields) yield();
  if (order != __ATOMIC_RELAXED || has_fences) acquire(clock_at(address));
  access_memory((uintptr_t)address, size, writes, true, line);
  if (writes && (order >= __ATOMIC_RELEASE || has_fences)) release(clock_at(address));
}

static void after_atomic(const volatile void* address, uint64_t seen, int order) {
  if (!is_watched()) return;
  if (order != __ATOMIC_RELAXED || has_fences) acquire(clock_at(address));
  const bool waits = self->polled_address == (uintptr_t)address && self->polled_value == seen;
  self->polled_address = (uintptr_t)address, self->polled_value = seen;
  if (waits && self->atomics++ % 64 == 0) yield();
}

// ---- What ThreadSanitizer's pass calls

#define UPDATE(bits, name, builtin)                                              \
  uint##bits##_t __tsan_atomic##bits##_##name(volatile uint##bits##_t* address,  \
                                              uint##bits##_t value, int order) { \
    before_atomic(address, bits / 8, true, order, CALLER());                     \
    const uint##bits##_t seen = builtin(address, value, __ATOMIC_SEQ_CST);       \
    return after_atomic(address, seen, order), seen;                             \
  }

#define ATOMICS(bits)                                                                           \
  uint##bits##_t __tsan_atomic##bits##_load(volatile uint##bits##_t* address, int order) {      \
    before_atomic(address, bits / 8, false, order, CALLER());                                   \
    const uint##bits##_t seen = __atomic_load_n(address, __ATOMIC_SEQ_CST);                     \
    return after_atomic(address, seen, order), seen;                                            \
  }                                                                                             \
  uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                                    \
      volatile uint##bits##_t* address, uint##bits##_t seen, uint##bits##_t value, int order) { \
    before_atomic(address, bits / 8, true, order, CALLER());                                    \
    __atomic_compare_exchange_n(address, &seen, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);  \
    return after_atomic(address, seen, order), seen;                                            \
  }                                                                                             \
  UPDATE(bits, store, __atomic_exchange_n)                                                      \
  UPDATE(bits, exchange, __atomic_exchange_n)                                                   \
  UPDATE(bits, fetch_add, __atomic_fetch_add)                                                   \
  UPDATE(bits, fetch_sub, __atomic_fetch_sub)                                                   \
  UPDATE(bits, fetch_and, __atomic_fetch_and)                                                   \
  UPDATE(bits, fetch_or, __atomic_fetch_or)                                                     \
  UPDATE(bits, fetch_xor, __atomic_fetch_xor)                                                   \
  UPDATE(bits, fetch_nand, __atomic_fetch_nand)
ATOMICS(8)
ATOMICS(16)
ATOMICS(32)
ATOMICS(64)

void __tsan_atomic_thread_fence(void) {
  has_fences = true;
  acquire(clock_at(NULL)), release(clock_at(NULL));
}

void __tsan_atomic_signal_fence(void) {}
void __tsan_init(void) {}
void __tsan_vptr_read(void) {}
void __tsan_vptr_update(void) {}

// ---- Locks. A thread that blocked would keep the turn, so each one tries, and yields.

#define LOCK(type, take, try_to)                    \
  int __wrap_##take(type* lock) {                   \
    int error;                                      \
    while ((error = try_to(lock)) == EBUSY) spin(); \
    return acquire(clock_at(lock)), error;          \
  }
#define UNLOCK(type, name)  \
  int __real_##name(type*); \
  int __wrap_##name(type* lock) { return release(clock_at(lock)), __real_##name(lock); }

int __real_pthread_mutex_trylock(pthread_mutex_t*);
LOCK(pthread_mutex_t, pthread_mutex_lock, __real_pthread_mutex_trylock)
LOCK(pthread_rwlock_t, pthread_rwlock_rdlock, pthread_rwlock_tryrdlock)
LOCK(pthread_rwlock_t, pthread_rwlock_wrlock, pthread_rwlock_trywrlock)
UNLOCK(pthread_mutex_t, pthread_mutex_unlock)
UNLOCK(pthread_rwlock_t, pthread_rwlock_unlock)

int __wrap_pthread_mutex_trylock(pthread_mutex_t* lock) {
  const int error = __real_pthread_mutex_trylock(lock);
  error ? spin() : acquire(clock_at(lock));
  return error;
}

static void take_lock(volatile int32_t* word) {
  while (__atomic_exchange_n(word, 1, __ATOMIC_ACQUIRE)) spin();
  acquire(clock_at(word));
}

static void give_lock(volatile int32_t* word) {
  release(clock_at(word));
  __atomic_store_n(word, 0, __ATOMIC_RELEASE);
}

// The guard of a static local: its first byte says that it is ready, and its second word locks it.
int __wrap___cxa_guard_acquire(int32_t* guard) {
  take_lock(guard + 1);
  if (*guard) give_lock(guard + 1);
  return !*guard;
}

void __wrap___cxa_guard_release(int32_t* guard) {
  release(clock_at(guard));
  __atomic_store_n(guard, 1, __ATOMIC_RELEASE);
  give_lock(guard + 1);
}

int __wrap_pthread_once(pthread_once_t* state, void (*initialise)(void)) {
  enum { kFresh, kRunning, kDone };
  if (__sync_bool_compare_and_swap(state, kFresh, kRunning)) {
    initialise();
    release(clock_at(state));
    __atomic_store_n(state, kDone, __ATOMIC_RELEASE);
  }
  while (__atomic_load_n(state, __ATOMIC_ACQUIRE) != kDone) spin();
  return acquire(clock_at(state)), 0;
}
