"""NumPy kernels, built and checked against their own source as the oracle."""

import ast
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from workspace import ROOT, Workspace

import kforge

VIAS = ["mlir", "c", "fortran"]

# The oracles under kernels/ that do not compile, and what docs/numpy.md says stops each.
STOPPED = {
    "affine": "np.frompyfunc",
    "draw_token": "np.argsort",
    "packed_attention": "itertools.pairwise",
}


def assert_all_pass(workspace, *patterns):
    result = workspace.run("test", "--json", "--fail_on_skip", *patterns)
    tests = json.loads(result.stdout)["tests"]
    assert tests and all(test["status"] == "passed" for test in tests.values())
    assert "warning" not in result.stderr.lower()
    return tests


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("numpy") / "sample"
    shutil.copytree(ROOT / "examples/sample", path, ignore=shutil.ignore_patterns("kforge-*"))
    return Workspace(path)


def test_the_samples_translated_kernels_pass(sample):
    assert len(assert_all_pass(sample, "//translated/...")) == 4


def test_emitted_c_and_fortran_stand_alone(sample):
    """They are compiled without kforge's headers or OpenMP, and linked to a user's program."""
    sample.run(
        "build", "//translated:softmax_c", "//translated:softmax_fortran", "--output_groups=ir"
    )
    emitted = sample.path / "kforge-bin/translated"
    c, fortran = (
        (emitted / name).read_text()
        for name in ("_softmax_c/cpu/softmax.c", "_softmax_fortran/cpu/softmax.f90")
    )
    for text in (c, fortran):
        assert "line 6: return e / e.sum(axis=-1, keepdims=True)" in text
        assert max(map(len, text.splitlines())) <= 100
    sample.write(
        {
            "alone/softmax.c": c,
            "alone/softmax.f90": fortran,
            "alone/main.c": """
                #include <stdint.h>
                void softmax(const float* x, float* y, int64_t R, int64_t C);
                int main(void) {
                  float x[] = {7, 7, 0, -200}, y[4];
                  softmax(x, y, 2, 2);
                  return !(y[0] == 0.5f && y[1] == 0.5f && y[2] == 1 && y[3] == 0);
                }
            """,
            "alone/rule.bzl": """
                load("@kforge//rules/cc:cc.bzl", "CC_ATTRS", "cc")
                def _impl(ctx):
                    flags = ["-Wall", "-Werror", "-std=" + ctx.attr.std]
                    name = ctx.label.name
                    own = cc.compile(ctx, name + ".o", ctx.files.srcs[0], flags = flags)
                    main = cc.compile(ctx, name + "_main.o", ctx.files.srcs[1])
                    info = cc.info(links = [cc.fortran_runtime(ctx)])
                    return [DefaultInfo(executable = cc.link(ctx, name, [own, main], info))]
                attrs = {"srcs": attr.label_list(allow_files = True), "std": attr.string()}
                alone_test = rule(_impl, attrs = CC_ATTRS | attrs, test = True)
            """,
            "alone/BUILD": """
                load(":rule.bzl", "alone_test")
                alone_test(name = "c", srcs = ["softmax.c", "main.c"], std = "c11")
                alone_test(name = "fortran", srcs = ["softmax.f90", "main.c"], std = "f2008")
            """,
        }
    )
    assert_all_pass(sample, "//alone:all")


def test_nan_infinity_and_empty_arrays(sample):
    sample.run("build", "//translated/...")
    x = np.zeros((4, 70), np.float32)
    x[0, 40], x[1, 69], x[2, 1:] = np.nan, -np.nan, -np.inf
    for via in VIAS:
        library = kforge.load(str(sample.path / f"kforge-bin/translated/libsoftmax_{via}.so"))
        y = library.softmax(x)
        assert np.isnan(y[:2]).all() and y[2].tolist() == [1] + [0] * 69
        assert library.softmax(x[:0]).shape == (0, 70) and library.softmax(x[:, :0]).shape == (4, 0)


def test_explain_shows_nests_moves_and_choices(sample):
    text = sample.run("explain", "--nests", "//translated:softmax_c").stdout
    documented = (ROOT / "docs/numpy.md").read_text()
    assert f"$ kforge explain --nests //translated:softmax_c\n{text}```" in documented
    report = sample.json("explain", "--nests", "//translated:all")["nests"]
    assert list(report) == [f"//translated:softmax_{via}" for via in VIAS]
    unfused = report["//translated:softmax_c"]["unfused"]
    assert [x["label"] for x in unfused["nests"] if x["kind"] == "loop"] == ["L1", "L2", "L4", "L5"]
    assert unfused["illegal"]["L1+L4"] == "line 5 has to run between them"
    assert (
        "no kernel with a .py" in sample.run("explain", "--nests", "//softmax:cpu", code=2).stderr
    )


def test_via_and_fusion_are_tuned_and_pinned(sample):
    build = """
        load("@kforge//rules:defs.bzl", "tuning_matrix")
        tuning_matrix(
            name = "fast",
            kernels = ["//translated:softmax_c", "//softmax:cpu"],
            via = ["mlir", "c"],
            fusion = ["auto", "L1+L5"],
            where = ["via == 'c' or fusion == 'auto'"],
            cases = ["C > 8"],  # Other calls go to the C, which needs no Fortran runtime.
            pins = "pins.json",
        )
    """
    visible = 'package(default_visibility = ["//visibility:public"])\n'
    translated = (ROOT / "examples/sample/translated/BUILD").read_text()
    sample.write(
        {
            "routes/BUILD": build.replace("//translated:", "//public:"),
            "public/BUILD": translated.replace("\n\n", f"\n{visible}", 1).rpartition("kernel(")[0],
        }
    )
    (case,) = sample.json("tune", "--pin", "--csv=t.csv", "//routes:fast")["tuning"][
        "//routes:fast"
    ]
    rows = {(row.get("via"), row.get("fusion")): row for row in case["variants"]}
    assert {key: row["status"] for key, row in rows.items()} == {
        ("mlir", "auto"): "ok",
        ("c", "auto"): "ok",
        ("c", "L1+L5"): "build_failed",
        (None, None): "ok",
    }
    assert "L1+L5 is not legal" in rows["c", "L1+L5"]["reason"]
    assert ",vectorize,via,fusion," in sample.read("t.csv")

    explained = sample.json("tune", f"--explain={rows['c', 'auto']['id']}", "//routes:fast")
    remarks = explained["tuning"]["//routes:fast"][0]["explanations"][0]["remarks"]
    # Four statements, of which the sum has one loop for few terms and one for many.
    assert len({x["line"] for x in remarks if x["text"].startswith("vectorized loop")}) == 5

    pins = json.loads(sample.read("routes/pins.json"))
    pin = pins["targets"][case["target"]]["C > 8"]
    assert (pin.get("via"), pin.get("fusion")) == (
        case["winner"].get("via"),
        case["winner"].get("fusion"),
    )
    pin |= {"kernel": "//public:softmax_c", "via": "fortran", "fusion": "3"}
    sample.write({"routes/pins.json": json.dumps(pins)})
    result = sample.json("test", "//routes:fast_test", "//routes:fast")
    winner = result["tuning"]["//routes:fast"][0]["winner"]
    assert (winner["via"], winner["fusion"]) == ("fortran", "3")
    assert list(sample.path.glob(f"kforge-bin/routes/_fast/*/{winner['id']}/cpu/softmax.f90"))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ('kernel(srcs = ["//softmax:softmax.py"], via = "c", backend = "cuda"', "is for the CPU"),
        ('kernel(srcs = ["a.c"], via = "c"', "via is for a .py source"),
        ('kernel(srcs = ["//softmax:softmax.py"], fusion = -1', "fusion: cannot read -1"),
        ('kernel(srcs = ["//softmax:softmax.py", "a.tl"]', "srcs may hold"),
        ('tuning_matrix(kernels = ["//softmax:cpu"], via = ["c"]', "no kernel has a .py source"),
    ],
)
def test_mistakes_in_a_build_file(sample, target, message):
    op = ', op = "//softmax"' * target.startswith("kernel")
    load = 'load("@kforge//rules:defs.bzl", "kernel", "tuning_matrix")'
    sample.write({"bad/BUILD": f'{load}\n{target}, name = "k"{op})', "bad/a.c": "", "bad/a.tl": ""})
    assert message in sample.run("build", "//bad:k", code=1).stderr


def test_the_subset_on_every_route(project):
    folder = Path(__file__).with_name("numpy_kernels")
    project.write({x.name.removesuffix(".in"): x.read_bytes() for x in folder.glob("*.*")})
    assert_all_pass(project, "//...")


def test_the_projects_own_oracles(project):
    """They take the routes in turn. For all routes, CUDA too, set KFORGE_EVERY_ROUTE=1."""
    routes = [{"via": via} for via in VIAS] + [{"backend": "cuda", "archs": ["sm_80"]}]
    kernels, files = [], {}
    for path in sorted(ROOT.glob("kernels/*/BUILD")):
        name = path.parent.name
        calls = [x for x in ast.walk(ast.parse(path.read_text())) if isinstance(x, ast.Call)]
        for call in (x for x in calls if getattr(x.func, "id", "") == "op"):
            given = {keyword.arg: keyword.value for keyword in call.keywords}
            if ast.literal_eval(given["name"]) != name:
                continue  # its backward op
            deps = ast.literal_eval(given["oracle_deps"]) if "oracle_deps" in given else []
            sources = [path.parent / ast.literal_eval(given["oracle"])]
            sources += [ROOT / label.strip("/").replace(":", "/") for label in deps]
            files |= {source.name: source.read_bytes() for source in sources}
            common = {"op": f"@kforge//kernels/{name}", "srcs": [x.name for x in sources]}
            if name in STOPPED:
                kernels.append(common | {"name": name, "tags": ["manual"]})
            elif os.environ.get("KFORGE_EVERY_ROUTE"):
                kernels += [common | x | {"name": f"{name}_{n}"} for n, x in enumerate(routes)]
            else:
                common |= {"types": {"W": ["f16"]}} if "types" in given else {}
                kernels.append(common | routes[len(kernels) % 3] | {"name": name})
    build = f'load("@kforge//rules:defs.bzl", "kernel")\n[kernel(**each) for each in {kernels}]'
    project.write(files | {"BUILD": build})
    assert len(assert_all_pass(project, "//...")) == len(kernels) - len(STOPPED) >= 14
    for name, construct in STOPPED.items():
        assert (
            f"`{construct}` is not supported" in project.run("build", f"//:{name}", code=1).stderr
        )
        assert f"| `{name}` | `{construct}`" in (ROOT / "docs/numpy.md").read_text()


def test_what_only_the_data_tells_is_checked_in_the_call(project):
    source = """
        import numpy as np

        def f(which, p, a):
            if which == 0:
                first = a[p[0]:p[1]]
                p[0] = 0
                return first @ a[p[0]:p[1]]
            if which == 1:
                a[a > 0] = a[a < 0]
                return a[0]
            if which == 2:
                return a[a > 2].max()
            if which == 3:
                return np.linalg.cholesky(a.reshape(2, 2))[1, 1]
            if which == 4:
                return np.histogram(a, 2)[0][0]
            if which == 5:
                return np.linspace(0, 1, p[0]).sum()
            at = 0
            while a[at] > 0:
                at += 1
            return at
    """
    rules = """
        load("@kforge//rules:defs.bzl", "kernel", "op")
        op(name = "f", signature = "(which: i32, p: i32[2], a: f64[4]) -> (y: f64)",
           oracle = "o.py")
        [kernel(name = x, op = ":f", srcs = ["f.py"], via = x) for x in ["mlir", "c", "fortran"]]
    """
    project.write({"BUILD": rules, "f.py": source, "o.py": "def f(which, p, a): return a[0]"})
    project.run("build", *(f"//:{via}" for via in VIAS))
    calls = [  # A good call and its result, then a bad one and its error.
        ([0, 2], [1, 2, 3, 4], 5, [1, 3], [1, 2, 3, 4], "f.py:7: the sizes of two arrays"),
        ([0, 0], [1, 2, -3, -4], -3, [0, 0], [1, 0, -3, -4], "f.py:9: the sizes of two arrays"),
        ([0, 0], [1, 5, 3, 2], 5, [0, 0], [1, 2, 1, 2], "f.py:12: the max of no elements"),
        ([0, 0], [4, 99, 2, 10], 3, [0, 0], [1, 2, 2, 1], "f.py:14: .* positive definite"),
        ([0, 0], [0, 1, 2, 4], 2, [0, 0], [0, 1, np.inf, 4], "f.py:16: .* finite range"),
        ([3, 0], [0, 0, 0, 0], 1.5, [-1, 0], [0, 0, 0, 0], "f.py:18: .* not negative"),
        ([0, 0], [1, 1, 0, 1], 2, [0, 0], [1, 1, 1, 1], "f.py:20: a subscript is outside"),
    ]
    for via in VIAS:
        f = kforge.load(str(project.path / f"kforge-bin/lib{via}.so")).f
        for which, (p, a, result, bad_p, bad_a, message) in enumerate(calls):
            assert f(which, np.int32(p), np.float64(a)) == result
            with pytest.raises(Exception, match=message):
                f(which, np.int32(bad_p), np.float64(bad_a))
        assert np.isnan(f(3, np.int32([0, 0]), np.float64([4, 0, np.nan, 1])))
