// What the executables of all models share.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "models/runtime/api.h"
#include "models/runtime/error.h"

// The `model` rule defines these. The checkpoint is a path in the runfiles, or "".
extern "C" const char kf_program_name[], kf_default_checkpoint[];

namespace kf {

// These throw what kf_model_error() says, if a function of the C interface failed.
template <class Result>
Result checked(Result result, Result failure = Result(-1)) {
  if (result == failure) throw Error(kf_model_error());
  return result;
}

template <class Object>
std::unique_ptr<Object, void (*)(Object*)> owned(Object* object, void (*free)(Object*)) {
  return {checked<Object*>(object, nullptr), free};
}

std::string default_checkpoint();

// Fails if anything could not be written to standard output.
void flush();

// Runs the program, and gives its exit code. An error is one line: 2 for a UsageError, or else 1.
int exit_code(const std::function<void()>& program);

}  // namespace kf
