#include "order.h"

#include <algorithm>

namespace kfemu {
namespace {

struct Order {
  uint64_t last_number = 0;
  std::map<cudaStream_t, Progress> streams;
  std::map<cudaEvent_t, Progress> events;
  Progress blocking;  // of all the streams that the legacy one waits for, itself included
  Progress all;
};

Order& order() {
  static Order* instance = new Order;
  return *instance;
}

cudaStream_t Canonical(cudaStream_t stream) { return IsLegacy(stream) ? nullptr : stream; }

}  // namespace

bool Progress::Includes(Ticket ticket) const {
  const auto found = numbers_.find(ticket.stream);
  return found != numbers_.end() && found->second >= ticket.number;
}

void Progress::Include(Ticket ticket) {
  numbers_[ticket.stream] = std::max(numbers_[ticket.stream], ticket.number);
}

void Progress::Include(const Progress& other) {
  for (const auto& [stream, number] : other.numbers_) Include(Ticket{stream, number});
}

Ticket Append(cudaStream_t stream) {
  DeviceLock lock;
  const Ticket ticket = {Canonical(stream), ++order().last_number};
  Progress& progress = order().streams[ticket.stream];
  progress.Include(ticket);
  if (IsBlocking(stream)) {
    progress.Include(IsLegacy(stream) ? order().blocking : order().streams[nullptr]);
    order().blocking.Include(progress);
  }
  order().all.Include(ticket);
  return ticket;
}

void OrderEventAfter(cudaEvent_t event, cudaStream_t stream) {
  DeviceLock lock;
  Append(stream);
  order().events[event] = ProgressOf(stream);
}

void OrderStreamAfter(cudaStream_t stream, cudaEvent_t event) {
  DeviceLock lock;
  order().streams[Canonical(stream)].Include(ProgressOf(event));
  Append(stream);
}

Progress ProgressOf(cudaStream_t stream) {
  DeviceLock lock;
  return IsLegacy(stream) ? order().blocking : order().streams[stream];
}

Progress ProgressOf(cudaEvent_t event) {
  DeviceLock lock;
  return order().events[event];
}

Progress ProgressOfDevice() {
  DeviceLock lock;
  return order().all;
}

}  // namespace kfemu
