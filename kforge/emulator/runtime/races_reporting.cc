// Words the first race or unset read, and ends the run with it.
#include "races.h"

namespace kfemu {
namespace {

// As in "thread (1, 0, 0) reads".
std::string DescribeAccess(Touch now, const Thread& by) {
  return Format("%s%s %s", IsAgent(now) ? "an asynchronous operation of " : "", NameOf(by).c_str(),
                now.site->flags & kWrite ? "writes" : "reads");
}

}  // namespace

void Races::SuspectUnfenced(const Shadow& shadow, uint64_t offset, Touch write, Touch now) {
  if (suspicion_ != Suspicion::kNone) return;
  const std::string writer =
      write.time < block_start_ ? "a thread of another block" : NameOf(block.threads[write.actor]);
  suspicion_ = Suspicion::kRace;
  message_ =
      new std::string(Format("%s: missing fence: %s %s, which %s wrote at %s, and no "
                             "fence.proxy.async%s lies between them",
                             Where(now.site), DescribeAccess(now, *block.current).c_str(),
                             shadow.region.Locate(shadow.region.begin + offset).c_str(),
                             writer.c_str(), Where(write.site), shadow.is_global ? ".global" : ""));
}

[[gnu::noinline]] void Races::SuspectUnset(const Shadow& shadow, uint64_t offset, Touch now) {
  if (suspicion_ != Suspicion::kNone) return;
  suspicion_ = Suspicion::kUnset;
  message_ = new std::string(Format(
      "%s: read of unset shared memory: %s reads %s, which no thread has written", Where(now.site),
      NameOf(*block.current).c_str(), shadow.region.Locate(shadow.region.begin + offset).c_str()));
}

[[gnu::noinline]] void Races::SuspectRace(const Shadow& shadow, uint64_t offset, Touch earlier,
                                          bool earlier_wrote, Touch later, const Thread& by,
                                          bool lacks_scope) {
  if (suspicion_ == Suspicion::kRace) return;
  suspicion_ = Suspicion::kRace;
  delete message_;
  const bool is_local = earlier.time >= block_start_;
  const char *kind = "missing barrier", *lack = "no __syncthreads lies between them";
  std::string other;
  if (shadow.is_global && earlier.time < launch_start_) {
    kind = "missing griddepcontrol.wait", lack = "this launch may start before that one ends";
    other = "the kernel in front of it";
  } else if (is_local && IsAgent(earlier)) {
    kind = "missing wait", lack = "no wait for that lies between them";
    other = "an asynchronous operation";
  } else {
    other = is_local ? NameOf(block.threads[earlier.actor]) : "a thread of another block";
    if (shadow.is_global) {
      kind = "data race", lack = "nothing orders the two";
    } else if (earlier.actor / kWarpSize == by.id / kWarpSize) {
      lack = "no __syncwarp or __syncthreads lies between them";
    } else if (uses_clocks_) {
      lack = "no barrier lies between them";
    }
  }
  const char* aside = is_local && lessons_->is_relaxed
                          ? ". A .relaxed arrival or wait orders nothing without a fence"
                          : "";
  if (lacks_scope) {
    kind = "narrow scope";
    lack = "only an mbarrier's arrival or wait of .cta scope lies between them";
    aside = ". Between blocks, write .release.cluster and .acquire.cluster: the default is .cta";
  }
  message_ = new std::string(Format(
      "%s: %s: %s %s, which %s %s at %s, and %s%s", Where(later.site), kind,
      DescribeAccess(later, by).c_str(), shadow.region.Locate(shadow.region.begin + offset).c_str(),
      other.c_str(), earlier_wrote ? "wrote" : "read", Where(earlier.site), lack, aside));
}

void Races::ReportSuspicion() {
  if (doubt_.shadow) SettleDoubt();
  if (suspicion_ != Suspicion::kNone) Abandon(Outcome::kFault, InContext(*message_));
}

}  // namespace kfemu
