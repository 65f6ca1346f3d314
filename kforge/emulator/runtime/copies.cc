// cp.async. A copy is made at the wait that covers it, which is as late as a GPU may make it.
#include <cstring>
#include <vector>

#include "access.h"
#include "block.h"

namespace kfemu {
namespace {

struct Copy {
  uintptr_t to, from;
  uint32_t size, filled;  // the rest is zeros
  Site *write, *read;
  uint64_t group;
};

struct CopyQueue {
  uint64_t block_serial;
  uint64_t open_group;
  std::vector<Copy> copies;
};

CopyQueue& OwnQueue() {
  static auto* queues = new CopyQueue[kMaxThreads]();
  CopyQueue& queue = queues[block.current->id];
  if (queue.block_serial != block.serial) queue.copies.clear();
  queue.block_serial = block.serial;
  return queue;
}

}  // namespace

KFEMU_EXPORT void kfemu_queue_copy(uintptr_t to, uintptr_t from, uint32_t size, uint32_t filled,
                                   Site* write, Site* read) {
  if (filled > size) Fault(read, "cp.async reads more bytes than it copies");
  write->alignment_mask = read->alignment_mask = size - 1;
  CopyQueue& queue = OwnQueue();
  queue.copies.push_back({to, from, size, filled, write, read, queue.open_group});
}

KFEMU_EXPORT void kfemu_commit_copies() { ++OwnQueue().open_group; }

// Completes all but the newest `pending` groups.
KFEMU_EXPORT void kfemu_await_copies(uint32_t pending) {
  CopyQueue& queue = OwnQueue();
  auto copy = queue.copies.begin();
  for (; copy != queue.copies.end() && copy->group + pending < queue.open_group; ++copy) {
    const void* source = kfemu_access_range(copy->from, copy->filled, copy->read);
    void* target = kfemu_access_range(copy->to, copy->size, copy->write);
    memset(target, 0, copy->size);
    memcpy(target, source, copy->filled);
  }
  queue.copies.erase(queue.copies.begin(), copy);
}

}  // namespace kfemu
