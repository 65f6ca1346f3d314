// wgmma. Each warp multiplies its 16 rows when it issues one. What a GPU does later is checked
// instead: until the wait, the operands must stay as they were and the results must stay unused.
#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "access.h"
#include "descriptors.h"
#include "hints.h"
#include "matrix.h"
#include "races.h"
#include "warp.h"

namespace kfemu {
namespace {

constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kWarpSize;

struct InFlight {
  Site* site;
  uint64_t descriptors[2];
  uint64_t time;  // that all four warps' reads are given
  // The reads of shared memory that came before it, which may be where A's registers are from.
  Knowledge loads;
};

// A register of A that a wgmma may still read. retarget/operands.py names them.
struct HeldOperand {
  uint32_t ticket, value;
  const void* place;
  uint64_t name;
};

// A thread's wgmmas are numbered from 1. A number is the ticket of retarget/accumulators.py.
struct Issuer {
  uint32_t issued, committed, awaited;
  std::vector<uint32_t> groups;  // where each that has not been awaited ends
  std::vector<HeldOperand> held;
  const Site* last;
  bool has_fenced, has_waited_since;
  bool continues;  // the next accumulator is an earlier one's result, untouched
};

struct Warpgroup final : Obstacle {
  uint64_t block_serial = 0;
  Actor reader = 0;
  uint32_t issued[kGroupWarps] = {};
  std::vector<InFlight> wgmmas;
  Issuer threads[kGroupThreads] = {};

  int SlowestWarp() const { return std::min_element(issued, issued + kGroupWarps) - issued; }
  std::string Describe() const override {
    return Format(
        "the wgmma at %s, in which a warp does not take part: it needs all 4 of a "
        "warpgroup, and warp %d does not come",
        Where(wgmmas[issued[SlowestWarp()]].site), SlowestWarp());
  }
};

Warpgroup& OwnGroup() {
  static auto* groups = new std::deque<Warpgroup>;
  const size_t index = block.current->id / kGroupThreads;
  if (index >= groups->size()) groups->resize(index + 1);
  Warpgroup& group = (*groups)[index];
  if (group.block_serial != block.serial) {
    group = {};
    group.block_serial = block.serial;
    group.reader = races.NewAgent();
  }
  return group;
}

Issuer& OwnIssuer() { return OwnGroup().threads[block.current->id % kGroupThreads]; }

int OwnWarp() { return block.current->id % kGroupThreads / kWarpSize; }

void RequireFence(const Issuer& issuer, bool reads_written_registers, const Site* site) {
  if (!issuer.has_fenced) Fault(site, "missing wgmma.fence before the first wgmma");
  if (issuer.has_waited_since && reads_written_registers) {
    Fault(site,
          "missing wgmma.fence: this wgmma reads registers that other instructions wrote, and no "
          "fence follows the last wgmma.wait_group");
  }
}

void RequireUnchanged(const HeldOperand& operand, bool may_be_renamed, const Site* site) {
  if (!memcmp(operand.place, &operand.value, sizeof operand.value)) return;
  const std::vector<InFlight>& wgmmas = OwnGroup().wgmmas;
  const char* reader =
      Where(operand.ticket > wgmmas.size() ? OwnIssuer().last : wgmmas[operand.ticket - 1].site);
  if (may_be_renamed) {
    Abandon(Outcome::kUnsupported,
            Format("%s: a wgmma whose A stays in its registers only if a loop is wholly unrolled. "
                   "Give the loop constant bounds, or wait before A is written again",
                   reader));
  }
  Fault(site,
        Format("missing wgmma.wait_group: a register of A is overwritten while the wgmma at "
               "%s may still read it. A loop's next value takes the same register, unless an asm "
               "statement after the wait has the old one as an operand",
               reader));
}

// The record of the wgmma with this number, which all four warps must issue alike.
InFlight& TakePart(uint32_t number, const InFlight& own) {
  Warpgroup& group = OwnGroup();
  group.issued[OwnWarp()] = number;
  Wake(group);
  if (number > group.wgmmas.size()) return group.wgmmas.emplace_back(own);
  InFlight& first = group.wgmmas[number - 1];
  if (first.site != own.site) {
    Fault(own.site, Format("a warp does not take part: another of its warpgroup is at the wgmma "
                           "at %s instead",
                           Where(first.site)));
  }
  if (memcmp(first.descriptors, own.descriptors, sizeof own.descriptors) != 0) {
    Fault(own.site, "the warps of a warpgroup disagree on a descriptor of wgmma");
  }
  return first;
}

// Reads rows of an operand to matrix[row * row_step + k * k_step].
void ReadOperand(const SharedOperand& operand, Element element, int row_step, int k_step,
                 double* matrix, Site* site) {
  for (const Chunk& chunk : operand.Chunks(site)) {
    const char* bytes = static_cast<const char*>(kfemu_access(chunk.address, site));
    HintIfUnset(bytes, site);
    DecodeRun(element, bytes, kChunk, matrix + chunk.row * row_step + chunk.k * k_step,
              operand.transposed ? row_step : k_step);
  }
}

}  // namespace

// `sign` is the product of the two operands' scales.
KFEMU_EXPORT void kfemu_wgmma(const Product* product, char* registers, uint64_t a, uint64_t b,
                              uint32_t accumulates, int sign, uint32_t a_transposed,
                              uint32_t b_transposed, Site* site) {
  Issuer& issuer = OwnIssuer();
  const bool a_in_registers = product->a->length;
  RequireFence(issuer, a_in_registers || (accumulates && !issuer.continues), site);
  const uint32_t number = ++issuer.issued;
  issuer.last = site;
  const Convened warp({registers, {a, b, accumulates}}, site);
  if (!warp.leads()) return;
  warp.RequireSame(0, "the descriptor of A", site);
  warp.RequireSame(1, "the descriptor of B", site);
  warp.RequireSame(2, "whether to accumulate", site);
  if (block.thread_count < (IdInBlock(*block.current) / kGroupThreads + 1) * kGroupThreads) {
    Fault(site, "a warp does not take part: wgmma needs 128 threads, and the block ends first");
  }

  InFlight& wgmma = TakePart(number, {site, {a, b}, races.Tick()});
  const ActingFor reader(OwnGroup().reader, wgmma.time);
  const int rows = product->a->rows, depth = product->a->columns, columns = product->b->columns;
  ReadOperand({b, b_transposed != 0, 0, columns, depth}, product->b->element, 1, columns,
              operands.b, site);
  if (a_in_registers) {
    Gather(*product->a, warp.registers(), operands.a);
    Signal before;
    races.Release(*block.current->warp, before);
    wgmma.loads = Join(wgmma.loads, before.Snapshot(Clocks::kSharedReads));
  } else {
    ReadOperand({a, a_transposed != 0, OwnWarp() * rows, rows, depth}, product->a->element, depth,
                1, operands.a, site);
  }
  for (int i = 0; sign < 0 && i < rows * depth; ++i) operands.a[i] = -operands.a[i];
  if (accumulates) {
    Gather(*product->c, warp.registers(), operands.sums);
  } else {
    std::fill_n(operands.sums, rows * columns, 0.0);
  }
  Accumulate(*product, operands.a, operands.b, operands.sums);
  Scatter(operands.sums, *product->d, warp.registers());
}

KFEMU_EXPORT void kfemu_wgmma_fence(const Site*) {
  Issuer& issuer = OwnIssuer();
  issuer.has_fenced = true;
  issuer.has_waited_since = false;
}

KFEMU_EXPORT void kfemu_wgmma_commit_group(const Site*) {
  Issuer& issuer = OwnIssuer();
  issuer.groups.push_back(issuer.committed = issuer.issued);
}

// Completes all but the newest `pending` groups. As the four warps share one product, a thread
// that has waited for it may hand its operands back for all of them.
KFEMU_EXPORT void kfemu_wgmma_wait_group(uint32_t pending, const Site* site) {
  Issuer& issuer = OwnIssuer();
  for (const HeldOperand& operand : issuer.held) {
    if (!operand.name) RequireUnchanged(operand, false, site);
  }
  if (issuer.groups.size() <= pending) return;
  issuer.awaited = issuer.groups.end()[-1 - int(pending)];
  issuer.groups.erase(issuer.groups.begin(), issuer.groups.end() - pending);
  issuer.has_waited_since = true;
  auto is_free = [&](const HeldOperand& operand) { return operand.ticket <= issuer.awaited; };
  issuer.held.erase(std::remove_if(issuer.held.begin(), issuer.held.end(), is_free),
                    issuer.held.end());
  if (!issuer.awaited) return;
  const Warpgroup& group = OwnGroup();
  while (group.issued[group.SlowestWarp()] < issuer.awaited) Park(group, site);
  races.Await(group.reader, group.wgmmas[issuer.awaited - 1].time + 1);
  races.Acquire(group.wgmmas[issuer.awaited - 1].loads);
}

// Takes the ticket of the next wgmma's accumulator, and returns that of its result.
KFEMU_EXPORT uint32_t kfemu_next_wgmma(uint32_t ticket, const Site*) {
  Issuer& issuer = OwnIssuer();
  issuer.continues = ticket != 0;
  return issuer.issued + 1;
}

// The `nth` wgmma from now reads `value` from `place`. If `source`, from which it was loaded, turns
// out to be a local array, then that is its place, and no write to it is announced.
KFEMU_EXPORT void kfemu_hold_operand(uint32_t nth, uint32_t value, const void* place, uint64_t name,
                                     const void* source, const Site*) {
  Issuer& issuer = OwnIssuer();
  if (stacks.Holds(source)) place = source, name = 0;
  if (memcmp(place, &value, sizeof value)) return;
  issuer.held.push_back({issuer.issued + nth, value, place, name});
}

KFEMU_EXPORT void kfemu_operand_written(uint64_t name, uint32_t may_be_renamed, const Site* site) {
  for (const HeldOperand& operand : OwnIssuer().held) {
    if (operand.name == name) RequireUnchanged(operand, may_be_renamed, site);
  }
}

// A store to `target` is only a move if that turns out to be a local array.
KFEMU_EXPORT void kfemu_use_accumulator(uint32_t ticket, const void* target, const Site* site) {
  const Issuer& issuer = OwnIssuer();
  if (ticket <= issuer.awaited || ticket > issuer.issued || stacks.Holds(target)) return;
  Fault(site,
        Format("missing wgmma.%s: an accumulator is read while a wgmma is in flight (the "
               "last is at %s)",
               ticket > issuer.committed ? "commit_group" : "wait_group", Where(issuer.last)));
}

}  // namespace kfemu
