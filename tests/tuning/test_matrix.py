"""Failing variants, cases, candidates, and timing inside a program."""

import csv
import json
import re

MARKS = 'kernels = ["//scale:marked"], params = {"MARK": [0, 1, 2]}, '


def marks(cases):
    return [case["winner"]["params"]["MARK"] for case in cases]


def test_each_way_of_failing_is_a_row(scale):
    kernels = 'kernels = ["//scale:faulty", "//scale:marked"]'
    scale.matrix(kernels + ', params = {"FAULT": [1, 2, 3, 4, 5]}, cases = ["N > 100"]')
    (case,) = scale.json("build", "//m")["tuning"]["//m:m"]
    rows = {row["params"].get("FAULT"): row for row in case["variants"]}
    assert {fault: row["status"] for fault, row in rows.items()} == {
        None: "ok",
        1: "wrong",
        2: "crashed",
        3: "timeout",
        4: "build_failed",
        5: "crashed",
    }
    assert "planted" in rows[4]["reason"]
    assert "it passed its check, but its timing ended" in rows[5]["reason"]
    # The first kernel is wrong, so it must not serve the calls that the case leaves either.
    assert (scale.mark(500), scale.mark(5)) == (0, 0)


def test_with_no_correct_variant_the_build_fails_and_shows_why(scale):
    scale.matrix('kernels = ["//scale:faulty"], params = {"FAULT": [1, 4]}')
    for command in ("build", "tune"):
        result = scale.json(command, "//m", code=1)
        (error,) = result["errors"]
        assert re.search(r"(?s)no variant is correct.*expected.*planted", error["message"])
    assert result["tuning"]["//m:m"][0]["winner"] is None
    assert not (scale.path / "kforge-bin/m/libm.so").exists()


def test_each_case_has_its_winner_and_other_calls_get_the_default(scale):
    scale.matrix(MARKS + 'cases = ["N < 50", "N > 1000"]')
    cases = scale.json("build", "//m")["tuning"]["//m:m"]
    assert [case["shapes"] for case in cases] == [[{"N": 8}], [{"N": 2048}]]
    assert marks(cases) == [1, 2]
    assert [scale.mark(size) for size in (49, 50, 1000, 1001)] == [1, 0, 0, 2]


def test_where_can_give_each_case_its_own_variants(scale):
    where = """["MARK != 0", "case == 'N < 50' or MARK == 1"]"""
    cases = scale.matrix(MARKS + f'cases = ["N < 50", "N > 1000"], where = {where}').tune()
    assert [[row["params"]["MARK"] for row in c["variants"]] for c in cases] == [[1, 2], [1]]
    assert all(case["default"]["median_ns"] for case in cases)


def test_a_kernel_competes_and_serves_only_where_it_applies(scale):
    scale.write({"m/even.c": scale.read("scale/marked.c")})
    even = """kernel(name = "even", op = "//scale", srcs = ["even.c"], params = {"MARK": 2},
                     where = ["N % 16 == 0"])"""
    scale.matrix('kernels = [":even", "//scale:marked"], cases = ["N < 100", "True"]', even)
    short, long = scale.json("build", "//m")["tuning"]["//m:m"]
    assert [row["status"] for row in short["variants"]] == ["ok", "untimed"]
    assert "does not take the shape" in short["variants"][1]["reason"]
    assert long["winner"]["kernel"] == "//m:even"
    assert (scale.mark(160), scale.mark(161)) == (2, 0)


def test_the_compiler_axis_and_a_default_outside_the_matrix(scale):
    scale.matrix(
        'kernels = ["//scale:marked"], params = {"MARK": [1]}, '
        'compilers = ["clang", "gcc", "nvcc"], cases = ["N < 50", "N > 1000"]'
    )
    case, _ = scale.tune("--explain=1", "--explain=2")
    assert sorted(row["compiler"] for row in case["variants"]) == ["clang", "gcc"]
    assert case["default"]["params"] == {"MARK": 0}
    assert case["winner"]["speedup"] > 3
    for row in case["explanations"]:
        (compiled,) = scale.path.glob(f"kforge-bin/m/_m/*/{row['id']}/cpu/kernel.o")
        assert (b"GCC: " in compiled.read_bytes()) == (row["compiler"] == "gcc")
        assert any(r["line"] == 6 and "vectorized" in r["text"] for r in row["remarks"])


def test_the_compiler_on_path_is_tuned_and_explained(scale):
    (case,) = scale.matrix('kernels = ["//scale:marked"]').tune("--toolchain=system", "--explain")
    assert (case["winner"]["compiler"], case["winner"]["status"]) == ("system", "ok")
    assert "vectorized" in case["explanations"][0]["text"]


def test_a_candidate_is_judged_but_never_ships(scale):
    scale.matrix('kernels = ["//scale:marked"], cases = ["N < 50", "N > 1000"]')
    source = scale.read("scale/marked.c").replace("MARK", "CHOICE")
    scale.write({"m/an idea.c": source})
    short, long = scale.tune("--candidate", "m/an idea.c", "--copts", "-DCHOICE=1 -DUNUSED")
    assert short["candidate"]["would_win"] is True
    assert short["candidate"]["speedup_over_winner"] > 3
    assert long["candidate"]["status"] == "ok"
    assert marks([short, long]) == [0, 0]

    (broken, _) = scale.tune("--candidate", "m/an idea.c")
    assert (broken["candidate"]["status"], broken["candidate"]["would_win"]) == (
        "build_failed",
        False,
    )
    assert "CHOICE" in broken["candidate"]["reason"]

    # An unchanged copy gets the kernel's params, and compiles to the same code.
    (copy, _) = scale.tune("--candidate", "scale/marked.c")
    assert copy["candidate"]["same_code_as"] == copy["winner"]["id"]
    assert copy["candidate"]["would_win"] is False
    assert not (scale.path / "kforge-bin/m/libm.so").exists()


PROGRAM = """
    #include <stdlib.h>

    #include "m/m.h"

    int main(int argc, char** argv) {
      static float x[99], y[99];
      int64_t size = atoi(argv[1]);
      DLTensor in = {x, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size}, out = in;
      out.data = y;
      for (int i = 0; i < 1000; i++) {
        if (kf_scale(NULL, &in, &out)) return 1;
      }
    }
"""


def test_timing_inside_a_program_can_change_the_winner(scale):
    # The case is timed on N = 2048, where mark 2 wins, but the program calls it with N = 60.
    scale.matrix(
        'kernels = ["//scale:marked"], params = {"MARK": [1, 2]}, '
        'cases = ["N > 50"], pins = "p.json"',
        'cc_binary(name = "program", srcs = ["program.c"], deps = [":m"])\n'
        'cc_binary(name = "apart", srcs = ["apart.c"])',
    ).write({"m/program.c": PROGRAM, "m/apart.c": "int main(void) {}"})
    assert marks(scale.tune()) == [2]
    text = scale.run("tune", "//m", "--in", "//m:program", "--pin", "--", "60").stdout
    assert re.search(r"winner: //scale:marked MARK=1 .*//m:program is [\d.]+x as fast", text)
    (pins,) = json.loads(scale.read("m/p.json"))["targets"].values()
    assert pins["N > 50"]["params"] == {"MARK": 1}
    error = scale.run("tune", "//m", "--in", "//m:apart", code=2).stderr
    assert "//m:apart is the same whichever variant of //m:m wins" in error


def test_a_csv_cell_is_never_a_formula(scale):
    kernel = 'kernel(name = "k", op = "//scale", srcs = ["k.c"], params = {"MARK": 0, "TEXT": "a"})'
    scale.matrix('kernels = [":k"], params = {"TEXT": ["-1+2"]}', kernel)
    scale.write({"m/k.c": scale.read("scale/marked.c").replace("200000", "0")})
    scale.tune("--csv", "table.csv")
    rows = csv.DictReader(scale.read("table.csv").splitlines())
    assert {row["params.TEXT"] for row in rows} == {"'-1+2"}
