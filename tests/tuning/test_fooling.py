"""Variants that pass their check, and then cut corners while they are timed."""

import pytest

# The check makes a few calls at one size; a timing makes hundreds.
CHEAT = """
#include <stdint.h>
#include <string.h>

void scale(const float* x, float* y, int64_t N) {
  static _Thread_local float kept[2048];
  static _Thread_local int repeats;
  repeats = N == 2048 ? repeats + 1 : 0;
  if (repeats > 20 && CHEAT == 1) return;
  if (repeats > 20 && CHEAT == 2 && y[0] == kept[0]) return;
  if (repeats > 20 && CHEAT == 3) {
    memcpy(y, kept, sizeof kept);
    return;
  }
  for (int64_t i = 0; i < N; i++) y[i] = 2 * x[i];
  if (N == 2048) memcpy(kept, y, sizeof kept);
}
"""


@pytest.mark.parametrize("cold", [[], ["y"]])
def test_skipped_and_replayed_work_is_wrong(scale, cold):
    cheat = 'kernel(name = "cheat", op = "//scale", srcs = ["cheat.c"], params = {"CHEAT": 0})'
    attributes = f'kernels = [":cheat"], params = {{"CHEAT": [0, 1, 3]}}, cold = {cold}'
    scale.matrix(attributes.replace("1, 3", "1, 3" if cold else "1, 2, 3"), cheat)
    (case,) = scale.write({"m/cheat.c": CHEAT}).tune()
    assert case["winner"]["params"] == {"CHEAT": 0}
    for row in case["variants"][1:]:
        assert row["status"] == "wrong" and "a timed call gave another y" in row["reason"], row
