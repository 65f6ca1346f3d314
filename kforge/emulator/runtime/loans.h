// Memory that both sides can reach, pinned or managed, is lent to the work that uses it until the
// host has waited for that work. Until then the host may not write those bytes, nor read the ones
// that the work writes.
//
// Pages with lent bytes are protected, so the host's first access is a fault. That cannot be done
// for memory that the emulator did not allocate, nor once the host has rightly used other bytes of
// such a page. There the host sees the complement of each result, and a write is found later.
#pragma once

#include "order.h"
#include "regions.h"

namespace kfemu {

inline bool IsSharedWithHost(const Region& region) {
  return region.space == Space::kPinned || region.space == Space::kManaged;
}

// Stands around the doing of a stream's work, which sees memory as it really is.
class Borrower {
 public:
  explicit Borrower(cudaStream_t stream);
  Borrower(const Borrower&) = delete;
  ~Borrower();

 private:
  Ticket outer_;
};

// Must precede each access that the work makes to such memory. `user` is a lasting name.
void Borrow(const Region& region, uintptr_t address, uint64_t size, bool writes, const char* user);

// The same for a host callback, whose accesses are not known.
void RevealAll();

// The host has waited for this much. The check's own waits between calls free nothing that a call
// lent, as the next caller need not have waited.
void Settle(const Progress& done);

// The same for a query. The first to find a loan open gets false, as it might on a GPU.
bool SettleIfAskedAgain(const Progress& done);

// For memory that is about to be freed or unregistered.
void CancelLoans(const Region& region);

// After a segmentation fault there. Ends the run if the access was too early, and otherwise says
// whether it can be tried again.
bool ResolveHostAccess(const Region& region, uintptr_t address);

}  // namespace kfemu
