// Runs one block at a time. Each thread is a fiber that runs until it must wait for others, and
// each warp runs as far as it can before the next one starts: the schedule that a missing barrier
// is least likely to survive.
#pragma once

#include <vector_types.h>

#include <cstdint>
#include <string>

#include "fiber.h"
#include "module.h"
#include "stop.h"

namespace kfemu {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = Stacks::kCount;

// A set of lanes, one bit each.
using Lanes = uint32_t;

struct Warp {
  // Every live lane but the running one is in exactly one of the next four sets.
  Lanes alive, ready, meeting, at_barrier, polling;
  // For a meeting lane: its operation and mask, which its partners must match.
  uint64_t request[kWarpSize];
  uint64_t offered[kWarpSize];
  // What each lane offered at its last meeting, and who was there.
  uint64_t exchanged[kWarpSize];
  Lanes partners[kWarpSize];
};

struct Thread {
  Fiber fiber;  // null until it first waits
  char* stack;
  const Site* site;  // where it waits, or the last site that it passed before it exited
  Warp* warp;
  uint3 index;
  uint16_t id, lane;
  uint32_t polls;
  uintptr_t polled_address;
  uint64_t polled_value;
};

struct Launch {
  const Kernel* kernel;
  dim3 grid, block;
  void** arguments;
  uint64_t dynamic_shared;
};

// Lives in one global, since device code reaches it millions of times a second with no argument.
struct Block {
  Thread* current;  // null outside kernels
  const Site* last_site;
  bool reversed;
  Launch launch;
  uint3 index;
  uint64_t serial;  // differs for every block that has run
  int thread_count, warp_count;
  uint64_t idle_polls;
  int64_t steps_left = INT64_MAX;  // see sampling.h
  Thread threads[kMaxThreads];
  Warp warps[kMaxThreads / kWarpSize];
};

extern Block block;
extern Stacks stacks;

// Runs every block of a launch whose limits have been checked.
void RunGrid(const Launch& launch);

// Runs other threads until the current one, which its caller put in a waiting set, is ready again.
void Wait(const Site* site);

// Lets other threads run if this one has just read the same value again.
void Poll(uintptr_t address, uint64_t value, const Site* site);

// "thread (1, 0, 0)"
std::string NameOf(const Thread& thread);

// `message`, followed by the kernel, block and thread order.
std::string InContext(const std::string& message);

// Leaves the current block unfinished, as the call has used up its steps.
[[noreturn]] void GiveUp();

// Ends the run from inside a kernel. Stops on the launcher's stack, which a harness may need.
[[noreturn]] void Abandon(Outcome outcome, const std::string& message);

// Ends the run with a fault of the current thread at `site`, or with an earlier suspicion.
[[noreturn]] void Fault(const Site* site, const std::string& message);

// The source position, as "a.cu:7".
const char* Where(const Site* site);

}  // namespace kfemu
