import pytest
from workspace import Workspace

# y = 2x, with room in the tolerance for a variant to sign its results: MARK thousandths.
SCALE = {
    "scale/BUILD": """
        load("@kforge//rules:defs.bzl", "kernel", "op")

        package(default_visibility = ["//visibility:public"])

        op(
            name = "scale",
            signature = "(x: f32[N]) -> (y: f32[N])",
            oracle = "scale.py",
            shapes = [{"N": 8}, {"N": 2048}],
            tolerance = {"rtol": 1e-5, "atol": 0.01},
        )

        kernel(name = "marked", op = ":scale", srcs = ["marked.c"], params = {"MARK": 0})

        kernel(
            name = "faulty",
            op = ":scale",
            srcs = ["faulty.c"],
            params = {"FAULT": 1},
            check_timeout = 1,
        )
        """,
    "scale/scale.py": "def scale(x):\n    return 2 * x\n",
    # Mark 1 is quick on short inputs, mark 2 on long ones, and no other mark on any. The gaps are
    # a hundredfold, so that no busy machine can turn them round.
    "scale/marked.c": """
        #include <stdint.h>

        void scale(const float* x, float* y, int64_t N) {
          const int quick = MARK == (N < 100 ? 1 : 2);
          for (volatile int i = 0; i < (quick ? 0 : 200000); i++) continue;
          for (int64_t i = 0; i < N; i++) y[i] = 2 * x[i] + MARK * 0.001f;
        }
        """,
    "scale/faulty.c": """
        #include <stdint.h>

        void scale(const float* x, float* y, int64_t N) {
          static _Thread_local int calls;
          for (int64_t i = 0; i < N; i++) y[i] = (FAULT == 1 ? 3 : 2) * x[i];
          if (FAULT == 2) __builtin_trap();
          for (volatile int forever = FAULT == 3; forever;) continue;
          _Static_assert(FAULT != 4, "planted");
          calls = N == 2048 ? calls + 1 : 0;
          if (FAULT == 5 && calls > 20) __builtin_trap();
        }
        """,
}


class ScaleWorkspace(Workspace):
    def matrix(self, attributes, more=""):
        """Declares //m:m."""
        load = 'load("@kforge//rules:defs.bzl", "kernel", "tuning_matrix")'
        return self.write({"m/BUILD": f'{load}\ntuning_matrix(name = "m", {attributes})\n{more}'})

    def tune(self, *flags, code=0):
        return self.json("tune", "//m", *flags, code=code)["tuning"]["//m:m"]

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write({name: self.read(name).replace(old, new).encode()})

    def mark(self, size, library="kforge-bin/m/libm.so"):
        """Which variant the built library calls for this size."""
        import numpy as np

        import kforge

        y = kforge.load(str(self.path / library)).scale(np.zeros(size, np.float32))
        return round(float(y[0]) * 1000)


@pytest.fixture(scope="session")
def tuning_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("tuning-cache")


@pytest.fixture
def scale(tmp_path, tuning_cache):
    """A workspace with a small op. The tests share one disk cache, and so most of their work."""
    return ScaleWorkspace(tmp_path / "scale", tuning_cache).write(SCALE)
