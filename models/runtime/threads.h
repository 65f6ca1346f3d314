#pragma once

namespace kf {

// How many CPUs this process may use, by its affinity mask and its cgroups' quotas, up to `most`
// if that is given.
int usable_cpus(int most = 0);

// Chooses the size of the thread team, call by call.
//
// A team waits for its slowest member after every kernel, so one thread that has to share its CPU
// stalls all the others for whole time slices. When the process gets fewer CPUs than it has
// threads, the team shrinks to what it gets, and tries its full size again now and then.
class ThreadGovernor {
 public:
  explicit ThreadGovernor(int limit) : limit_(limit), threads_(limit) {}

  // Only the time between resume() and pause() counts, and threads() is called only then.
  void resume();
  void pause();
  int threads();

 private:
  struct Usage {
    double wall = 0, cpu = 0;  // seconds
    long preemptions = 0;
  };
  static Usage measure();
  void judge();

  static constexpr double kWindow = 0.04, kLongestWait = 2.5;  // seconds

  int limit_, threads_;
  Usage resumed_, window_;
  double wait_ = kWindow, retry_at_ = 0;
};

}  // namespace kf
