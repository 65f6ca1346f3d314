#include "block.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "access.h"
#include "races.h"
#include "sampling.h"
#include "warp.h"

namespace kfemu {

Block block;
Stacks stacks;

namespace {

// A block that polls this often with nothing changing waits for something that cannot happen.
constexpr uint64_t kMaxIdlePolls = 4 << 20;

Fiber launcher;
bool gave_up;
struct {
  Outcome outcome;
  const std::string* message;
} abandoned;

struct {
  int votes, voters;            // of the barrier being waited at
  int last_votes, last_voters;  // of the one just released
  bool anywhere;                // barrier.sync, unlike __syncthreads, may be met at different lines
} barrier;

int FirstLane(Lanes lanes) {
  return block.reversed ? 31 - __builtin_clz(lanes) : __builtin_ctz(lanes);
}

Thread& ThreadOf(const Warp& warp, int lane) {
  return block.threads[(&warp - block.warps) * kWarpSize + lane];
}

Thread* TakeReady(Warp& warp) {
  const int lane = FirstLane(warp.ready);
  warp.ready &= ~(Lanes{1} << lane);
  return &ThreadOf(warp, lane);
}

Warp& NthWarp(int n) { return block.warps[block.reversed ? block.warp_count - 1 - n : n]; }

// A thread that returned before a barrier counts as arrived, as on a GPU. One that ran code from
// beyond the barrier, or that left a loop around it, skipped it.
bool WentPast(const Thread& exited, const Site* site) {
  return exited.site && exited.site->function == site->function && exited.site >= site;
}

void CheckConvergence(const Thread& first) {
  for (int id = 0; id < block.thread_count; ++id) {
    const Thread& other = block.threads[id];
    const bool alive = other.warp->alive >> other.lane & 1;
    if (alive ? other.site == first.site || barrier.anywhere : !WentPast(other, first.site)) {
      continue;
    }
    const std::string elsewhere =
        alive ? Format("waits at another, at %s", Where(other.site)) : "went past it and exited";
    Abandon(Outcome::kFault,
            InContext(Format("%s: divergent barrier: %s waits here, but %s %s", Where(first.site),
                             NameOf(first).c_str(), NameOf(other).c_str(), elsewhere.c_str())));
  }
}

// Called when no thread can run. Returns false when all have exited.
bool ReleaseBarrier() {
  const Thread* first = nullptr;
  for (int n = 0; n < block.warp_count; ++n) {
    const Warp& warp = NthWarp(n);
    if (warp.meeting) ReportDeadlock(warp);
    if (!first && warp.at_barrier) first = &ThreadOf(warp, FirstLane(warp.at_barrier));
  }
  if (first) CheckConvergence(*first);
  races.EndEpoch();
  for (int n = 0; n < block.warp_count; ++n) {
    block.warps[n].ready = block.warps[n].at_barrier;
    block.warps[n].at_barrier = 0;
  }
  barrier = {0, 0, barrier.votes, barrier.voters, false};
  block.idle_polls = 0;
  return first != nullptr;
}

bool ResumePollers() {
  Lanes any = 0;
  for (int n = 0; n < block.warp_count; ++n) {
    any |= block.warps[n].ready = block.warps[n].polling;
    block.warps[n].polling = 0;
  }
  return any != 0;
}

Thread* NextInAnyWarp() {
  do {
    for (int n = 0; n < block.warp_count; ++n) {
      if (NthWarp(n).ready) return TakeReady(NthWarp(n));
    }
  } while (ResumePollers() || ReleaseBarrier());
  return nullptr;
}

// The thread to run after the current one, or null when the block is done.
inline Thread* Next() {
  Warp& warp = *block.current->warp;
  if (!warp.ready && warp.meeting) CompleteMeetings(warp);
  return warp.ready ? TakeReady(warp) : NextInAnyWarp();
}

inline void MakeCurrent(Thread* thread) {
  block.current = thread;
  block.last_site = thread->site;
}

// Threads that never wait run one after another on the same stack, with no switch.
void FiberMain() {
  char* stack = block.current->stack;
  for (;;) {
    block.launch.kernel->thunk(block.launch.arguments);
    Thread& done = *block.current;
    done.site = block.last_site;
    done.warp->alive &= ~(Lanes{1} << done.lane);
    block.idle_polls = 0;
    Thread* next = Next();
    if (next) MakeCurrent(next);
    if (next && !next->fiber) continue;
    stacks.Release(stack);
    kfemu_switch(&done.fiber, next ? next->fiber : launcher);
  }
}

inline void SwitchTo(Thread* next, Fiber* from) {
  MakeCurrent(next);
  if (!next->fiber) next->fiber = NewFiber(next->stack = stacks.Take(), FiberMain);
  kfemu_switch(from, next->fiber);
}

uint3 Unflatten(uint64_t flat, dim3 extent) {
  return {unsigned(flat % extent.x), unsigned(flat / extent.x % extent.y),
          unsigned(flat / extent.x / extent.y)};
}

bool RunBlock() {
  block.steps_left -= 4 * block.thread_count;
  for (int id = 0; id < block.thread_count; ++id) {
    block.threads[id].fiber = nullptr;
    block.threads[id].site = nullptr;
    block.threads[id].polled_address = block.threads[id].polls = 0;
  }
  for (int n = 0; n < block.warp_count; ++n) {
    const int lanes = block.thread_count - n * kWarpSize;
    block.warps[n].alive = block.warps[n].ready = lanes < kWarpSize ? (Lanes{1} << lanes) - 1 : ~0u;
  }
  ++block.serial;
  PoisonShared(block.launch);
  races.StartBlock();
  SwitchTo(NextInAnyWarp(), &launcher);
  block.current = nullptr;
  if (abandoned.message) Stop(abandoned.outcome, *abandoned.message);
  if (gave_up) stacks.ReleaseAll();
  return !std::exchange(gave_up, false) && block.steps_left >= 0;
}

__attribute__((constructor(101))) void ReadOrder() {
  const char* order = getenv("KFORGE_EMULATOR_ORDER");
  block.reversed = order && strcmp(order, "reverse") == 0;
  if (order && !block.reversed && strcmp(order, "forward") != 0) {
    Stop(Outcome::kFault, Format("KFORGE_EMULATOR_ORDER is '%s', not forward or reverse", order));
  }
}

}  // namespace

void RunGrid(const Launch& launch) {
  block.launch = launch;
  block.thread_count = launch.block.x * launch.block.y * launch.block.z;
  block.warp_count = (block.thread_count + kWarpSize - 1) / kWarpSize;
  for (int id = 0; id < block.thread_count; ++id) {
    Thread& thread = block.threads[id];
    thread.index = Unflatten(id, launch.block);
    thread.id = id;
    thread.lane = id % kWarpSize;
    thread.warp = &block.warps[id / kWarpSize];
  }
  PrepareAccesses(launch);
  const uint64_t count = uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  races.StartLaunch();
  sampler.Choose(count, [&](uint64_t n) {
    block.index = Unflatten(block.reversed ? count - 1 - n : n, launch.grid);
    return RunBlock();
  });
}

void Wait(const Site* site) {
  if ((block.steps_left -= 2) < 0) GiveUp();
  Thread* self = block.current;
  block.last_site = self->site = site;
  Thread* next = Next();
  if (next != self) SwitchTo(next, &self->fiber);
}

void Poll(uintptr_t address, uint64_t value, const Site* site) {
  Thread& self = *block.current;
  const bool repeated = self.polled_address == address && self.polled_value == value;
  if (self.polled_address == address && !repeated) block.idle_polls = 0;
  self.polled_address = address;
  self.polled_value = value;
  // A loop may watch several addresses in turn, so now and then it yields whatever it saw.
  if (!repeated && ++self.polls % 1024) return;
  if (repeated && ++block.idle_polls > kMaxIdlePolls) {
    Abandon(Outcome::kUnsupported,
            Format("waiting for another block or for the host, at %s", Where(site)));
  }
  self.warp->polling |= Lanes{1} << self.lane;
  Wait(site);
}

const char* Where(const Site* site) { return site ? site->where : "the start of the kernel"; }

std::string NameOf(const Thread& thread) {
  return Format("thread (%u, %u, %u)", thread.index.x, thread.index.y, thread.index.z);
}

std::string InContext(const std::string& message) {
  const Launch& launch = block.launch;
  return Format("%s\n  in block (%u, %u, %u) of %s<<<(%u, %u, %u), (%u, %u, %u)>>>, emulated in %s",
                message.c_str(), block.index.x, block.index.y, block.index.z, launch.kernel->name,
                launch.grid.x, launch.grid.y, launch.grid.z, launch.block.x, launch.block.y,
                launch.block.z, block.reversed ? "reverse order" : "forward order");
}

void GiveUp() {
  races.ReportSuspicion();
  gave_up = true;
  barrier = {};
  for (Warp& warp : block.warps) warp.meeting = warp.at_barrier = warp.polling = 0;
  Fiber never_resumed;
  kfemu_switch(&never_resumed, launcher);
  __builtin_unreachable();
}

void Abandon(Outcome outcome, const std::string& message) {
  // A mistake that was already seen outranks a feature that is missing further on.
  if (outcome == Outcome::kUnsupported) races.ReportSuspicion();
  abandoned = {outcome, &message};
  Fiber never_resumed;
  kfemu_switch(&never_resumed, launcher);
  __builtin_unreachable();
}

void Fault(const Site* site, const std::string& message) {
  // An earlier race or unset read is the likely cause of a wild index.
  races.ReportSuspicion();
  Abandon(Outcome::kFault, InContext(Format("%s: %s, by %s", Where(site), message.c_str(),
                                            NameOf(*block.current).c_str())));
}

KFEMU_EXPORT void kfemu_set_order(int reversed) { block.reversed = reversed; }

// Returns how many threads voted, in the high half, and how many voted yes.
KFEMU_EXPORT uint64_t kfemu_barrier(uint32_t id, uint32_t threads, uint32_t anywhere, uint32_t vote,
                                    const Site* site) {
  if (id != 0 || (threads != 0 && threads != uint32_t(block.warp_count * kWarpSize))) {
    Abandon(Outcome::kUnsupported, Format("named barriers, at %s", Where(site)));
  }
  barrier.anywhere |= anywhere;
  barrier.votes += vote;
  ++barrier.voters;
  block.current->warp->at_barrier |= Lanes{1} << block.current->lane;
  Wait(site);
  return uint64_t(barrier.last_voters) << 32 | barrier.last_votes;
}

}  // namespace kfemu
