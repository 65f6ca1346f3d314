#include "clocks.h"

#include <algorithm>

namespace kfemu {

void Clocks::Raise(Actor actor, uint64_t time) {
  std::vector<uint64_t>& times = times_[actor / kFirstAgent];
  const size_t index = actor % kFirstAgent;
  if (index >= times.size()) times.resize(index + 1);
  times[index] = std::max(times[index], time);
}

void Clocks::Merge(const Clocks& other) {
  for (int kind = 0; kind < kKinds; ++kind) {
    std::vector<uint64_t>& own = times_[kind];
    const std::vector<uint64_t>& theirs = other.times_[kind];
    if (own.size() < theirs.size()) own.resize(theirs.size());
    for (size_t i = 0; i < theirs.size(); ++i) own[i] = std::max(own[i], theirs[i]);
  }
}

Clocks Clocks::Narrowed(Reach reach) const {
  Clocks all;
  for (int kind = 0; kind < kKinds; ++kind) {
    Clocks one;
    one.times_[std::max(kind, 2 * reach + kind % 2)] = times_[kind];
    all.Merge(one);
  }
  return all;
}

bool Clocks::Covers(const Clocks& other) const {
  for (int kind = 0; kind < kKinds; ++kind) {
    const std::vector<uint64_t>&own = times_[kind], &theirs = other.times_[kind];
    if (own.size() < theirs.size() ||
        !std::equal(theirs.begin(), theirs.end(), own.begin(), std::less_equal<>())) {
      return false;
    }
  }
  return true;
}

Knowledge Join(const Knowledge& a, const Knowledge& b) {
  if (!a || a == b) return b;
  if (!b) return a;
  // The threads that leave a barrier ask the same few questions in turn.
  struct Answer {
    Knowledge a, b, both;
  };
  constexpr int kRemembered = 4;
  static Answer* answers = new Answer[kRemembered];
  static unsigned next;
  for (const Answer* each = answers; each != answers + kRemembered; ++each) {
    if (each->a == a && each->b == b) return each->both;
  }
  Knowledge both = a->Covers(*b) ? a : b->Covers(*a) ? b : nullptr;
  if (!both) {
    auto merged = std::make_shared<Clocks>(*a);
    merged->Merge(*b);
    both = std::move(merged);
  }
  answers[next++ % kRemembered] = {a, b, both};
  return both;
}

}  // namespace kfemu
