// Spreads a loop over the OpenMP team, where that pays.
//
// `work` is about how many elements one index touches.
#pragma once

#include <omp.h>
#include <stdint.h>

namespace threads {

inline bool worthwhile(int64_t count, int64_t work) {
  // Waking the team and waiting for it takes about as long as this many elements of simple work.
  constexpr int64_t kMinimumWork = 16384;
  return count > 1 && count * work >= kMinimumWork && omp_get_max_threads() > 1;
}

// Calls body(index, size) on each thread of the team, or only on this one.
template <class Body>
inline void on_team(bool wanted, Body body) {
  // By value, so that the other threads find all they need in one place.
  auto member = [=](int index, int size) __attribute__((noinline)) { body(index, size); };
  if (!wanted) return member(0, 1);
#pragma omp parallel
  member(omp_get_thread_num(), omp_get_num_threads());
}

// Calls body(begin, end) once on each thread, with equal parts of [0, count).
template <class Body>
inline void split(int64_t count, int64_t work, Body body) {
  on_team(worthwhile(count, work),
          [=](int index, int parts) { body(count * index / parts, count * (index + 1) / parts); });
}

// Calls body(i) for every i below `count`.
template <class Body>
inline void for_each(int64_t count, int64_t work, Body body) {
  split(count, work, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) body(i);
  });
}

// The same for long or unequal calls. A thread that is free takes the next run of indices, and the
// runs shrink towards the end.
template <class Body>
inline void for_each_balanced(int64_t count, int64_t work, Body body) {
  alignas(64) int64_t next = 0;
  const int64_t shares = 2 * omp_get_max_threads();
  split(count, work, [=, &next](int64_t, int64_t) {
    for (int64_t i; (i = __atomic_load_n(&next, __ATOMIC_RELAXED)) < count;) {
      const int64_t run = (count - i + shares - 1) / shares;
      i = __atomic_fetch_add(&next, run, __ATOMIC_RELAXED);
      for (const int64_t end = i + run; i < end && i < count; i++) body(i);
    }
  });
}

// One thread's view of a loop that gains from walking on through memory. Each thread starts on an
// equal part, takes it in shrinking pieces, and then helps the next thread, if that is behind.
struct Part {
  struct Progress {
    char padding[56];  // No two share a cache line.
    int64_t taken;
  };

  int64_t count;
  int index, parts;
  Progress* progress;  // of each part, or null if there is no helping

  int64_t begin(int part) const { return count * part / parts; }
  int64_t begin() const { return begin(index); }

  // Calls body(begin, end) for each piece: a multiple of kLeast up to kMost, or the end of a part.
  template <int kLeast, int kMost, class Body>
  void for_each_piece(Body body) const {
    for (int turn = 0; turn < (progress ? 2 : 1); turn++) {
      const int part = (index + turn) % parts;
      const int64_t first = begin(part), size = begin(part + 1) - first;
      for (int64_t i = 0, piece = kMost;; i += piece) {
        if (progress) {
          int64_t* taken = &progress[part].taken;
          const int64_t half = (size - __atomic_load_n(taken, __ATOMIC_RELAXED)) / 2;
          piece = half < kLeast ? kLeast : half > kMost ? kMost : half / kLeast * kLeast;
          i = __atomic_fetch_add(taken, piece, __ATOMIC_RELAXED);
        }
        if (i >= size) break;
        body(first + i, first + (i + piece < size ? i + piece : size));
      }
    }
  }
};

// Calls body(part) once on each thread.
template <class Body>
inline void share(int64_t count, int64_t work, Body body) {
  // A shorter part loses more by passing its progress between cores than it gains from help.
  constexpr int64_t kLongPart = 1 << 20;
  const int most = worthwhile(count, work) ? omp_get_max_threads() : 1;
  Part::Progress* progress = nullptr;
  if (most > 1 && count * work >= most * kLongPart) {
    progress = (Part::Progress*)__builtin_alloca(most * sizeof *progress);
    for (int i = 0; i < most; i++) progress[i].taken = 0;
  }
  on_team(most > 1, [=](int index, int parts) { body(Part{count, index, parts, progress}); });
}

}  // namespace threads
