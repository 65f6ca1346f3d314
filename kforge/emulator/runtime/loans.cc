#include "loans.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>
#include <vector>

#include "call.h"
#include "stop.h"

namespace kfemu {
namespace {

using Spans = std::map<char*, char*>;  // from begin to end, and apart

// The bytes of one region that one piece of work reads, or writes.
struct Loan {
  Ticket ticket;
  const char* user;
  bool writes, in_call;
  bool queried = false;
  Spans spans;

  void Add(char* begin, char* end) {
    auto span = spans.upper_bound(begin);
    if (span == spans.begin() || (--span)->second < begin) span = spans.emplace(begin, end).first;
    span->second = std::max(span->second, end);
    for (auto next = std::next(span); next != spans.end() && next->first <= span->second;) {
      span->second = std::max(span->second, next->second);
      next = spans.erase(next);
    }
  }

  // Whether any byte lies in [begin, end).
  bool Meets(char* begin, char* end) const {
    const auto after = spans.lower_bound(end);
    return after != spans.begin() && std::prev(after)->second > begin;
  }
};

struct Snapshot {
  const Loan* loan;
  char* begin;
  std::string real, shown;
};

uintptr_t PageSize() {
  static const uintptr_t size = sysconf(_SC_PAGESIZE);
  return size;
}

char* PageOf(char* address) { return address - uintptr_t(address) % PageSize(); }

// The open loans of one region. They may change only while it is revealed.
class Account {
 public:
  explicit Account(const Region& region) : region_(region) {}

  std::vector<Loan> loans;

  void Hide() {
    if (state_ != kRevealed || loans.empty()) return;
    DropRepeats();
    state_ = kProtected;
    if (!region_.allocated || !Protect(false, PROT_READ) || !Protect(true, PROT_NONE)) Disguise();
  }

  void Reveal() {
    if (state_ == kProtected) mprotect(region_.storage, region_.size, PROT_READ | PROT_WRITE);
    for (const Snapshot& each : snapshots_) {
      const auto changed = std::mismatch(each.shown.begin(), each.shown.end(), each.begin);
      if (changed.first != each.shown.end()) TooEarly(*each.loan, changed.second, "wrote");
    }
    for (const Snapshot& each : snapshots_) {
      if (each.loan->writes) memcpy(each.begin, each.real.data(), each.real.size());
    }
    snapshots_.clear();
    state_ = kRevealed;
  }

  void OnHostAccess(char* address) {
    if (state_ != kProtected) return;
    char* page = PageOf(address);
    const bool readable = std::none_of(loans.begin(), loans.end(), [&](const Loan& loan) {
      return loan.writes && loan.Meets(page, page + PageSize());
    });
    for (const Loan& loan : loans) {
      if ((loan.writes || readable) && loan.Meets(address, address + 1)) {
        TooEarly(loan, address, loan.writes ? "touches" : "writes");
      }
    }
    Disguise();
  }

 private:
  // The last of a loop's launches stands for them all, so that each one costs the same.
  void DropRepeats() {
    std::set<std::tuple<cudaStream_t, bool, bool, Spans>> later;
    const auto kept = std::remove_if(loans.rbegin(), loans.rend(), [&](const Loan& loan) {
      return !later.emplace(loan.ticket.stream, loan.writes, loan.in_call, loan.spans).second;
    });
    loans.erase(loans.begin(), kept.base());
  }

  bool Protect(bool written, int protection) {
    for (const Loan& loan : loans) {
      if (loan.writes != written) continue;
      for (const auto& [begin, end] : loan.spans) {
        if (mprotect(PageOf(begin), end - PageOf(begin), protection)) return false;
      }
    }
    return true;
  }

  void Disguise() {
    if (region_.allocated) Reveal();
    for (const Loan& loan : loans) {
      for (const auto& [begin, end] : loan.spans)
        snapshots_.push_back({&loan, begin, {begin, end}});
    }
    for (const Snapshot& each : snapshots_) {
      if (!each.loan->writes) continue;
      std::transform(each.real.begin(), each.real.end(), each.begin, [](char c) { return ~c; });
    }
    for (Snapshot& each : snapshots_) each.shown.assign(each.begin, each.real.size());
    state_ = kDisguised;
  }

  [[noreturn]] void TooEarly(const Loan& loan, char* address, const char* verb) const {
    Stop(Outcome::kFault,
         Format("missing wait: host code %s memory that %s may still be %s, %s\n"
                "  fix: call cudaStreamSynchronize first, or wait for an event recorded after it",
                verb, loan.user, loan.writes ? "writing" : "reading",
                region_.Locate(region_.begin + (address - region_.storage)).c_str()));
  }

  Region region_;
  enum { kRevealed, kProtected, kDisguised } state_ = kRevealed;
  std::vector<Snapshot> snapshots_;
};

// By storage, as a __managed__ variable has two addresses.
std::map<char*, Account>& accounts() {
  static auto* all = new std::map<char*, Account>;
  return *all;
}

Ticket borrower;  // Its number is 0 while no work is being done.

bool Ends(const Loan& loan, const Progress& done) {
  return done.Includes(loan.ticket) && (InCall() || !loan.in_call);
}

}  // namespace

Borrower::Borrower(cudaStream_t stream) : outer_(borrower) { borrower = Append(stream); }

Borrower::~Borrower() {
  borrower = outer_;
  if (borrower.number) return;
  for (auto& [storage, account] : accounts()) account.Hide();
}

void Borrow(const Region& region, uintptr_t address, uint64_t size, bool writes, const char* user) {
  Account& account = accounts().try_emplace(region.storage, region).first->second;
  account.Reveal();
  auto loan = account.loans.rbegin();
  auto is_own = [&] {
    return loan != account.loans.rend() && loan->ticket.number == borrower.number;
  };
  while (is_own() && (loan->writes != writes || loan->user != user)) ++loan;
  Loan& own = is_own() ? *loan : account.loans.emplace_back(Loan{borrower, user, writes, InCall()});
  own.Add(region.StorageAt(address), region.StorageAt(address) + size);
}

void RevealAll() {
  for (auto& [storage, account] : accounts()) account.Reveal();
}

void Settle(const Progress& done) {
  DeviceLock lock;
  auto ends = [&](const Loan& loan) { return Ends(loan, done); };
  for (auto& [storage, account] : accounts()) {
    std::vector<Loan>& loans = account.loans;
    if (std::none_of(loans.begin(), loans.end(), ends)) continue;
    account.Reveal();
    loans.erase(std::remove_if(loans.begin(), loans.end(), ends), loans.end());
    account.Hide();
  }
}

bool SettleIfAskedAgain(const Progress& done) {
  DeviceLock lock;
  bool again = true;
  for (auto& [storage, account] : accounts()) {
    for (Loan& loan : account.loans) {
      if (Ends(loan, done) && !loan.queried) loan.queried = true, again = false;
    }
  }
  if (again) Settle(done);
  return again;
}

void CancelLoans(const Region& region) {
  const auto found = accounts().find(region.storage);
  if (found == accounts().end()) return;
  found->second.Reveal();
  accounts().erase(found);
}

bool ResolveHostAccess(const Region& region, uintptr_t address) {
  const uintptr_t page = address - address % PageSize();
  if (!region.allocated || !IsSharedWithHost(region) || !region.Holds(page, 1)) return false;
  DeviceLock lock;
  const auto found = accounts().find(region.storage);
  if (found == accounts().end()) return false;
  if (borrower.number) {
    found->second.Reveal();  // The work itself reads it unchecked, as printf does a string.
  } else {
    found->second.OnHostAccess(region.StorageAt(address));
  }
  return true;
}

}  // namespace kfemu
