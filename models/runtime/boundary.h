// What every function of the C interface does with its failures and its pointers.
#pragma once

#include <cstdint>
#include <cstdio>
#include <new>

#include "models/runtime/error.h"

namespace kf {

inline thread_local char last_error[2048];

// Exceptions stop here: C callers get `failure` instead.
template <class Result, class Body>
Result guarded(Result failure, Body body) noexcept {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    snprintf(last_error, sizeof last_error, "out of memory");
  } catch (const std::exception& error) {
    snprintf(last_error, sizeof last_error, "%s", error.what());
  }
  return failure;
}

template <class Object>
Object* given(Object* pointer, const char* name) {
  if (!pointer) fail("%s is NULL", name);
  return pointer;
}

inline size_t size_of(int64_t count) {
  if (count < 0) fail("a size is negative");
  return count;
}

}  // namespace kf
