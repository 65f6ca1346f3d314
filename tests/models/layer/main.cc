// usage: caller CHECKPOINT
// Prints each result of linear.tl's entry points on a line, and then the errors of wrong calls.
#include <cstdio>

#include "models/runtime/error.h"
#include "models/runtime/session.h"

int main(int, char** argv) {
  kf::Session session(argv[1], {});
  kf::Executor& arena = session.executor();
  session.plan([&] {
    session.call("project", {arena.temporary(kf::kF32, {2, 3}), 1.0});
    session.call("tally", {int64_t{0}});
  });

  const kf::Executor::Running running(arena);
  const float rows[] = {1, 2, 3, 4, 5, 6};
  const kf::Tensor x = arena.temporary(kf::kF32, {2, 3});
  session.device().write(x.data(), rows, sizeof rows);
  auto show = [&](const char* entry, kf::Session::Arguments arguments) {
    const kf::Step::Scope scope(arena);
    try {
      for (const kf::Tensor& result : session.call(entry, arguments)) {
        std::vector<float> values(result.elements());
        session.device().read(values.data(), result.data(), result.bytes());
        for (float value : values) printf("%g ", value);
        puts("");
      }
    } catch (const kf::Error& error) {
      puts(error.what());
    }
  };

  // Only the second of these is the call that was recorded.
  session.anticipate("project", {x, 2.0});
  show("project", {x, 1.0});
  show("project", {x, 2.0});
  show("project", {x.rows(0, 1), 2.0});
  session.anticipate("tally", {int64_t{3}});
  show("tally", {int64_t{4}});
  show("tally", {int64_t{3}});

  show("forward", {x, int64_t{0}});
  show("project", {x});
  show("project", {x.view({3, 2}), 1.0});
  show("project", {arena.temporary(kf::kI32, {1, 3}), 1.0});
  show("project", {x, x});
}
