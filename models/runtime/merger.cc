#include "models/runtime/merger.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

namespace kf {
namespace {

// Of one kernel. A scalar such as the position would otherwise cost a trial at every step.
constexpr int kMostTrials = 256;

bool is_rows(char role) { return role == kRead || role == kWritten || role == kModified; }

const Tensor& tensor(const SharedCall& call, size_t index) {
  return std::get<Tensor>(call.arguments[index]);
}

bool same_layout(const Tensor& a, const Tensor& b) {
  const DLTensor *left = a, *right = b;
  return a.dtype() == b.dtype() &&
         std::equal(left->shape, left->shape + a.rank(), right->shape, right->shape + b.rank());
}

// 0.0 equals -0.0, but a kernel can tell them apart.
bool is_identical(const Value& a, const Value& b) {
  const double *left = std::get_if<double>(&a), *right = std::get_if<double>(&b);
  return left && right ? !memcmp(left, right, sizeof *left) : a == b;
}

// Up to a cache line's. A kernel may choose its path by it.
uintptr_t alignment(const Tensor& tensor) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(tensor.data()) | 64;
  return address & -address;
}

// Each row has a scale of its own, so that a kernel that finds one for all rows is noticed.
std::vector<float> seeded_rows(int64_t length, std::minstd_rand& random) {
  std::vector<float> rows(kMostRows * length);
  std::normal_distribution<float> normal;
  for (size_t i = 0; i < rows.size(); i++) rows[i] = normal(random) * (0.4f + 0.1f * (i / length));
  return rows;
}

}  // namespace

bool has_one_row(const SharedCall& call) {
  for (size_t i = 0; call.roles[i]; i++) {
    if (!is_rows(call.roles[i])) continue;
    if (tensor(call, i).dim(0) != 1 || !(tensor(call, i).dtype() == kF32)) return false;
  }
  return true;
}

bool differ_only_in_rows(const SharedCall& a, const SharedCall& b) {
  if (a.entry != b.entry) return false;
  for (size_t i = 0; a.roles[i]; i++) {
    const bool alike = is_rows(a.roles[i]) ? same_layout(tensor(a, i), tensor(b, i))
                                           : is_identical(a.arguments[i], b.arguments[i]);
    if (!alike) return false;
  }
  return true;
}

int Merger::merge(const SharedCall* const* calls, int count) noexcept try {
  if (count < 2) return 0;
  const SharedCall& call = *calls[0];
  Trial* trial = trial_of(call);
  if (!trial) return 0;
  if (count > trial->most_rows && !trial->more_fail) extend(*trial, call, count);
  count = std::min(count, trial->most_rows);
  if (count < 2) return 0;
  executor_.allocate();
  stage(call, count);
  move_rows(calls, count, false);
  invoke(call);
  move_rows(calls, count, true);
  return count;
} catch (const std::exception&) {
  return 0;  // The kernel may take only one row. Any other fault shows when the calls run alone.
}

bool Merger::Trial::covers(const SharedCall& call) const {
  for (size_t i = 0; call.roles[i]; i++) {
    const Tensor* tried = std::get_if<Tensor>(&arguments[i]);
    if (!tried || (call.roles[i] == kSame && !is_for_other_weights)) {
      if (!is_identical(arguments[i], call.arguments[i])) return false;
    } else if (!same_layout(*tried, tensor(call, i)) ||
               (call.roles[i] == kSame && alignment(*tried) != alignment(tensor(call, i)))) {
      return false;
    }
  }
  return true;
}

Merger::Trial* Merger::trial_of(const SharedCall& call) {
  int made = 0;
  for (Trial& trial : trials_) {
    if (trial.entry != call.entry) continue;
    if (trial.covers(call)) return &trial;
    if (++made == kMostTrials) return nullptr;
  }
  Trial trial = {call.entry, {call.arguments, call.arguments + strlen(call.roles)}, true};
  for (size_t i = 0; call.roles[i]; i++) {
    const Tensor* weight =
        call.roles[i] == kSame ? std::get_if<Tensor>(call.arguments + i) : nullptr;
    if (weight && is_mostly_blank(*weight)) trial.is_for_other_weights = false;
  }
  return &trials_.emplace_back(std::move(trial));
}

// Judged by its start. Zeros, or an identity, give the same sums in any order, so they say nothing
// about other weights.
bool Merger::is_mostly_blank(const Tensor& weight) {
  uint8_t start[256];
  const int64_t size = std::min<int64_t>(sizeof start, weight.bytes());
  if (!size) return false;
  device_.read(start, weight.data(), size);
  auto prevails = [&](uint8_t byte) {
    return 4 * std::count(start, start + size, byte) > 3 * size;
  };
  return std::any_of(start, start + size, prevails);
}

// The rows are made up, since the sequences' own may be all alike.
void Merger::extend(Trial& trial, const SharedCall& call, int rows) {
  trial.more_fail = true;
  std::minstd_rand random;
  Rows inputs(trial.arguments.size());
  for (size_t i = 0; i < inputs.size(); i++) {
    if (is_rows(call.roles[i])) inputs[i] = seeded_rows(tensor(call, i).elements(), random);
  }
  const Rows alone = run_in_groups(call, inputs, 1);
  auto same = [](float a, float b) { return std::isfinite(a) && !memcmp(&a, &b, sizeof a); };
  for (int group = trial.most_rows + 1; group <= rows; trial.most_rows = group++) {
    const Rows together = run_in_groups(call, inputs, group);
    for (size_t i = 0; i < inputs.size(); i++) {
      if (!std::equal(together[i].begin(), together[i].end(), alone[i].begin(), same)) return;
    }
  }
  trial.more_fail = false;
}

// Returns the rows as the kernel leaves them, but for those that fill no group.
Merger::Rows Merger::run_in_groups(const SharedCall& call, Rows rows, int group) {
  const int groups = kMostRows / group;
  auto each_argument = [&](int number, auto&& copy) {
    for (size_t i = 0; i < rows.size(); i++) {
      if (!is_rows(call.roles[i])) continue;
      const Tensor& staged = std::get<Tensor>(staged_[i]);
      copy(staged, rows[i].data() + number * staged.elements());
    }
  };
  executor_.measure();
  stage(call, group);
  invoke(call);
  executor_.allocate();
  stage(call, group);
  for (int number = 0; number < groups; number++) {
    each_argument(
        number, [&](const Tensor& to, float* from) { device_.write(to.data(), from, to.bytes()); });
    invoke(call);
    each_argument(number, [&](const Tensor& from, float* to) {
      device_.read(to, from.data(), from.bytes());
    });
  }
  for (std::vector<float>& each : rows) each.resize(each.size() / kMostRows * groups * group);
  return rows;
}

// Gives the call room for this many rows. The arena never shrinks, so what a trial needed is there.
void Merger::stage(const SharedCall& call, int rows) {
  staged_.assign(call.arguments, call.arguments + strlen(call.roles));
  for (size_t i = 0; i < staged_.size(); i++) {
    if (call.roles[i] == kCount) staged_[i] = int64_t{rows};
    if (!is_rows(call.roles[i])) continue;
    const DLTensor* one = tensor(call, i);
    int64_t shape[Tensor::kMaxRank] = {rows};
    std::copy(one->shape + 1, one->shape + one->ndim, shape + 1);
    staged_[i] = executor_.temporary(kF32, shape, one->ndim);
  }
}

void Merger::invoke(const SharedCall& call) {
  executor_.call(call.invoke, call.entry, staged_.data());
}

// From the calls to the staged one, or `back`.
void Merger::move_rows(const SharedCall* const* calls, int count, bool back) {
  for (size_t i = 0; i < staged_.size(); i++) {
    const char role = calls[0]->roles[i];
    if (role != kModified && role != (back ? kWritten : kRead)) continue;
    Device::Copies copies = {count, tensor(*calls[0], i).elements()};
    for (int row = 0; row < count; row++) {
      float* own = static_cast<float*>(tensor(*calls[row], i).data());
      float* staged =
          static_cast<float*>(std::get<Tensor>(staged_[i]).data()) + row * copies.length;
      copies.to[row] = back ? own : staged;
      copies.from[row] = back ? staged : own;
    }
    device_.copy(copies);
  }
}

}  // namespace kf
