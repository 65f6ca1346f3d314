#include "models/runtime/threads.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <ctime>
#include <string>

namespace kf {
namespace {

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

std::string read_text(const std::string& path) {
  char text[4096];
  FILE* file = fopen(path.c_str(), "re");
  if (!file) return "";
  const size_t size = fread(text, 1, sizeof text, file);
  fclose(file);
  return {text, size};
}

// Whole CPUs in "QUOTA PERIOD". No limit is written as "max" or -1.
long cpus_in_quota(const std::string& text) {
  long quota, period;
  const bool limited =
      sscanf(text.c_str(), "%ld %ld", &quota, &period) == 2 && quota > 0 && period > 0;
  return limited ? std::max(1L, quota / period) : INT_MAX;
}

long cgroup_cpus() {
  const std::string root = "/sys/fs/cgroup";
  long cpus = cpus_in_quota(read_text(root + "/cpu/cpu.cfs_quota_us") +
                            read_text(root + "/cpu/cpu.cfs_period_us"));
  // In version 2, every group from the process's own up to the root may set a limit.
  const std::string groups = "\n" + read_text("/proc/self/cgroup");
  const size_t line = groups.find("\n0::/");
  if (line == std::string::npos) return cpus;
  std::string group = groups.substr(line + 4, groups.find('\n', line + 1) - line - 4) + "/";
  while (!group.empty()) {
    group.resize(group.rfind('/'));
    cpus = std::min(cpus, cpus_in_quota(read_text(root + group + "/cpu.max")));
  }
  return cpus;
}

}  // namespace

int usable_cpus(int most) {
  cpu_set_t mask;
  const bool known = sched_getaffinity(0, sizeof mask, &mask) == 0;
  const long cpus = known ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
  return std::min<long>({cpus, cgroup_cpus(), most > 0 ? most : INT_MAX});
}

ThreadGovernor::Usage ThreadGovernor::measure() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  auto seconds = [](timeval time) { return time.tv_sec + time.tv_usec * 1e-6; };
  return {now(), seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_nivcsw};
}

void ThreadGovernor::resume() {
  if (limit_ > 1) resumed_ = measure();
}

void ThreadGovernor::pause() {
  if (limit_ == 1) return;
  const Usage usage = measure();
  window_.wall += usage.wall - resumed_.wall;
  window_.cpu += usage.cpu - resumed_.cpu;
  window_.preemptions += usage.preemptions - resumed_.preemptions;
  resumed_ = usage;
}

int ThreadGovernor::threads() {
  if (limit_ > 1 && window_.wall + now() - resumed_.wall >= kWindow) {
    pause();
    judge();
    window_ = {};
  }
  return threads_;
}

void ThreadGovernor::judge() {
  // Threads spin between kernels, so each uses a whole CPU unless something takes it away.
  const double cpus = window_.cpu / window_.wall;
  const bool crowded = window_.preemptions > 0 && cpus < threads_ - 0.4;
  if (crowded && threads_ > 1) {
    threads_ = std::max(1, static_cast<int>(cpus));
    retry_at_ = resumed_.wall + wait_;
    wait_ = std::min(4 * wait_, kLongestWait);
  } else if (threads_ == limit_) {
    wait_ = kWindow;
  } else if (resumed_.wall >= retry_at_) {
    threads_ = limit_;
  }
}

}  // namespace kf
