// Which work a GPU would have finished. The emulator does all of it at once, but the host may rely
// only on what it has waited for: directly, or through events and the legacy default stream.
#pragma once

#include <map>

#include "api.h"

namespace kfemu {

// A piece of work. Numbers grow from 1, over all streams.
struct Ticket {
  cudaStream_t stream;
  uint64_t number;
};

// How far each stream must have come for some point to be reached.
class Progress {
 public:
  bool Includes(Ticket ticket) const;
  void Include(Ticket ticket);
  void Include(const Progress& other);

 private:
  std::map<cudaStream_t, uint64_t> numbers_;
};

// Puts work at the end of a stream.
Ticket Append(cudaStream_t stream);

void OrderEventAfter(cudaEvent_t event, cudaStream_t stream);
void OrderStreamAfter(cudaStream_t stream, cudaEvent_t event);

// What is finished once this is.
Progress ProgressOf(cudaStream_t stream);
Progress ProgressOf(cudaEvent_t event);
Progress ProgressOfDevice();

}  // namespace kfemu
