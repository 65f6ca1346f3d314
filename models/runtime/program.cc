#include "models/runtime/program.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "models/runtime/arguments.h"
#include "models/runtime/file.h"

namespace kf {

std::string default_checkpoint() {
  if (!*kf_default_checkpoint) fail("no checkpoint is built in; pass --model FOLDER");
  char self[PATH_MAX];
  const ssize_t size = readlink("/proc/self/exe", self, sizeof self);
  const char* given = getenv("RUNFILES_DIR");
  for (std::string root : {std::string(self, std::max<ssize_t>(size, 0)) + ".runfiles",
                           std::string(given ? given : "")}) {
    const std::string path = root + "/" + kf_default_checkpoint;
    if (!root.empty() && exists(path)) return path;
  }
  fail("the default checkpoint is not here; pass --model FOLDER, or let `kforge run` fetch it");
}

void flush() {
  if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write the output: %s", strerror(errno));
}

int exit_code(const std::function<void()>& program) {
  try {
    program();
    return 0;
  } catch (const std::exception& error) {
    fprintf(stderr, "error: %s\n", error.what());
    return dynamic_cast<const UsageError*>(&error) ? 2 : 1;
  }
}

}  // namespace kf
