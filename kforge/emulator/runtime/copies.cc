// cp.async. Its target is out of bounds to all from its start until the wait that covers it. The
// source is read at both, as a GPU may read it at any time between.
#include <cstring>
#include <vector>

#include "access.h"
#include "block.h"
#include "mbarrier.h"
#include "races.h"

namespace kfemu {
namespace {

struct Copy {
  uintptr_t to, from;
  uint32_t filled;  // the rest is zeros
  Site *write, *read;
  uint64_t group;
};

// Copies that an mbarrier counts, for which their thread may still wait by itself.
struct Handover {
  uint64_t group, time;
  Actor agent;
};

struct CopyQueue {
  uint64_t open_group;
  std::vector<Copy> copies;
  std::vector<Handover> handovers;

  void Clear() { copies.clear(), handovers.clear(); }
};

CopyQueue& OwnQueue() {
  static auto* queues = new PerThread<CopyQueue>;
  return queues->Own();
}

const void* SourceOf(const Copy& copy) {
  return copy.filled == copy.read->size ? kfemu_access(copy.from, copy.read)
                                        : kfemu_access_range(copy.from, copy.filled, copy.read);
}

void Fill(const Copy& copy, void* target, const void* source) {
  memcpy(target, source, copy.filled);
  memset(static_cast<char*>(target) + copy.filled, 0, copy.write->size - copy.filled);
}

}  // namespace

KFEMU_EXPORT void kfemu_queue_copy(uintptr_t to, uintptr_t from, uint32_t size, uint32_t filled,
                                   Site* write, Site* read) {
  if (filled > size) Fault(read, "cp.async reads more bytes than it copies");
  write->size = read->size = size;
  write->alignment_mask = read->alignment_mask = size - 1;
  CopyQueue& queue = OwnQueue();
  const Copy copy = {to, from, filled, write, read, queue.open_group};
  queue.copies.push_back(copy);
  const void* source = SourceOf(copy);
  const ActingFor copier(kUnawaited);
  Fill(copy, kfemu_access(to, write), source);
}

KFEMU_EXPORT void kfemu_commit_copies() { ++OwnQueue().open_group; }

// Completes all but the newest `pending` groups.
KFEMU_EXPORT void kfemu_await_copies(uint32_t pending) {
  CopyQueue& queue = OwnQueue();
  auto is_covered = [&](const auto& each) { return each.group + pending < queue.open_group; };
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && is_covered(*copy); ++copy) {
    const void* source = SourceOf(*copy);
    Fill(*copy, FinishWrite(copy->to, copy->write), source);
  }
  queue.copies.erase(queue.copies.begin(), copy);
  auto handover = queue.handovers.begin();
  for (; handover != queue.handovers.end() && is_covered(*handover); ++handover) {
    races.Await(handover->agent, handover->time);
  }
  queue.handovers.erase(queue.handovers.begin(), handover);
}

// cp.async.mbarrier.arrive: the barrier's phase also waits for this thread's copies so far.
KFEMU_EXPORT void kfemu_hand_over_copies(uintptr_t address, uint32_t arrives, const Site* site) {
  Mbarrier& barrier = Mbarrier::At(address, site);
  CopyQueue& queue = OwnQueue();
  if (!queue.copies.empty()) {
    const ActingFor copier(barrier.agent());
    for (const Copy& copy : queue.copies) FinishWrite(copy.to, copy.write);
    queue.handovers.push_back({queue.copies.front().group, races.Tick(), barrier.agent()});
    queue.copies.clear();
  }
  barrier.Deliver(0, true);
  if (arrives) barrier.Arrive(1, false, kReleasing, site);
}

}  // namespace kfemu
