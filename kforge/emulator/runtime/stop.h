// How a run ends early. The process exits, so that the code under test cannot swallow the verdict.
#pragma once

#include <string>

namespace kfemu {

enum class Outcome : int { kFault = 70, kUnsupported = 77 };

std::string Format(const char* format, ...) __attribute__((format(printf, 1, 2)));

// Tells the harness, stderr and the report file, then exits. Inside a kernel use `Abandon`.
[[noreturn]] void Stop(Outcome outcome, const std::string& message);

}  // namespace kfemu
