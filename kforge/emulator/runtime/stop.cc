#include "stop.h"

#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "module.h"

namespace kfemu {
namespace {

void (*stop_listener)(int, const char*);

std::string JsonString(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char c : text) {
    if (c < ' ' || c == '"' || c == '\\') {
      quoted += Format("\\u%04x", c);
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

void WriteReport(Outcome outcome, const std::string& message) {
  const char* path = getenv("KFORGE_EMULATOR_REPORT");
  FILE* file = path ? fopen(path, "w") : nullptr;
  if (!file) return;
  fprintf(file, "{\"status\": \"%s\", \"device\": \"emulated\", \"reason\": %s}\n",
          outcome == Outcome::kFault ? "failed" : "skipped", JsonString(message).c_str());
  fclose(file);
}

}  // namespace

std::string Format(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char* text = nullptr;
  if (vasprintf(&text, format, arguments) < 0) abort();
  va_end(arguments);
  std::string result = text;
  free(text);
  return result;
}

void Stop(Outcome outcome, const std::string& message) {
  const std::string text =
      outcome == Outcome::kFault ? message : "the CUDA emulator does not support " + message;
  fflush(nullptr);
  if (stop_listener) stop_listener(static_cast<int>(outcome), text.c_str());
  fprintf(stderr, "error: %s\n", text.c_str());
  WriteReport(outcome, text);
  _exit(static_cast<int>(outcome));
}

KFEMU_EXPORT void kfemu_on_stop(void (*listener)(int code, const char* message)) {
  stop_listener = listener;
}

// The body of every CUDA and cuBLAS function that this runtime does not define.
KFEMU_EXPORT void kfemu_missing(const char* library, const char* function) {
  Stop(Outcome::kUnsupported, Format("%s (%s)", library, function));
}

}  // namespace kfemu
