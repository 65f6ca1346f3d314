"""The sample workspace's matrix, from its first tuning to its reports and a tuning loop."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from workspace import ROOT, Workspace

import kforge

FAST = "//tuned:fast"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, tuning_cache):
    path = tmp_path_factory.mktemp("tuned") / "sample"
    shutil.copytree(ROOT / "examples/sample", path, ignore=shutil.ignore_patterns("kforge-*"))
    workspace = Workspace(path, tuning_cache)
    (workspace.first,) = workspace.json("tune", FAST)["tuning"][FAST]
    return workspace


def test_wrong_variants_are_rows_and_lanes_wins(tuned):
    case = tuned.first
    assert case["case"] == "True"
    assert case["winner"]["kernel"] == "//matvec:lanes"
    assert case["winner"]["params"]["LANES"] > 1
    assert len(case["variants"]) == 14
    for variant in case["variants"]:
        wrong = variant["kernel"] == "//matvec:skipping" and variant["params"]["LANES"] > 1
        assert variant["status"] == ("wrong" if wrong else "ok")
        assert len(variant["median_ns"]) == (0 if wrong else 2)
        assert ("expected" in variant["reason"]) == wrong
        assert variant["cached"] is False


def test_identical_machine_code_is_timed_once(tuned):
    rows = {row["id"]: row for row in tuned.first["variants"]}
    twins = [row for row in rows.values() if row["same_code_as"]]
    assert {(row["kernel"], row["fp"]) for row in twins} >= {
        ("//matvec:skipping", "strict"),
        ("//matvec:skipping", "contract"),
    }
    for twin in twins:
        original = rows[twin["same_code_as"]]
        assert (twin["median_ns"], twin["fp"]) == (original["median_ns"], original["fp"])
        (screening,) = tuned.path.glob(f"kforge-bin/tuned/_fast/*/{twin['id']}/screening")
        assert screening.read_text() == ""


def test_a_second_run_executes_nothing(tuned):
    tuned.run("tune", FAST)
    again = tuned.json("tune", "//tuned/...")
    assert again["actions"]["executed"] == 0
    (case,) = again["tuning"][FAST]
    assert case["variants"] == [row | {"cached": True} for row in tuned.first["variants"]]


def test_the_library_and_its_test_use_the_winner_without_timing_again(tuned):
    result = tuned.run("test", "//tuned/...")
    assert not re.search("Timing|Checking", result.stderr)
    w, x = np.arange(70 * 33, dtype=np.float32).reshape(70, 33) % 7, np.ones(33, np.float32)
    library = kforge.load(str(tuned.path / "kforge-bin/tuned/libfast.so"))
    assert np.array_equal(library.matvec(w, x), w @ x)
    archive = (tuned.path / "kforge-bin/tuned/libfast.a").read_bytes()
    assert len(set(re.findall(rb"kfv_matvec_\w+", archive))) == 1


def test_a_new_value_builds_only_its_own_variants(tuned):
    before = tuned.read("tuned/BUILD")
    tuned.write({"tuned/BUILD": before.replace("[1, 8, 32]", "[1, 4, 8, 32]")})
    try:
        result = tuned.run("tune", FAST, "--json")
    finally:
        tuned.write({"tuned/BUILD": before})
    assert (result.stderr.count("] Compiling"), result.stderr.count("] Checking")) == (8, 4)
    assert len(re.findall(r"\] Timing \w+-", result.stderr)) == 4
    (case,) = json.loads(result.stdout)["tuning"][FAST]
    assert all(row["cached"] == (row["params"] != {"LANES": 4}) for row in case["variants"])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)


def test_reports(tuned):
    flags = ["--report", "out/r.html", "--report", "r.csv", "--explain"]
    text = tuned.run("tune", ":fast", *flags, cwd="tuned").stdout
    winner = tuned.first["winner"]
    assert re.search(rf"1 +{winner['id']} +LANES=\d+ fp=\w+ .*s .*x .*% .* winner", text)
    assert "14 variants: 10 ok, 4 wrong" in text
    assert re.search(r"matvec/lanes\.c:\d+: .*vectorized", text)

    rows = list(csv.DictReader(tuned.read("tuned/r.csv").splitlines(keepends=True)))
    assert len(rows) == 10 * 2 + 4
    assert [float(r["median_ns"]) for r in rows if r["winner"] == "True"] == winner["median_ns"]
    traffic = 4 * (256 * 1024 + 1024 + 256)
    assert float(rows[0]["gb_per_s"]) == pytest.approx(traffic / winner["median_ns"][0], rel=1e-3)

    page = Page(tuned.read("tuned/out/r.html"))
    assert (page.count("svg"), page.count("rect"), page.count("details")) == (5, 10, 4)
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


def test_text_from_kernels_stays_text_in_the_page(tuned):
    from kforge.tuning.records import parse
    from kforge.tuning.report.page import as_html
    from kforge.tuning.standings import Case

    text = "</pre></title><script>"
    rows = [r | {"reason": text, "params": {"P": text}} for r in tuned.first["variants"]]
    page = as_html({text: [parse(Case, tuned.first | {"case": text, "variants": rows})]})
    assert Page(page).count("script") == 0


def test_the_example_loop_runs(tuned):
    example = ROOT / "examples/tuning_loop/propose.py"
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    lines = subprocess.run(
        [sys.executable, example, FAST],
        cwd=tuned.path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["wrong", "ok", "ok"]
    assert (tuned.path / "best.c").exists() == any("kept" in line for line in lines)
