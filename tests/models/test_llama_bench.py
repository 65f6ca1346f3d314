"""How `benchmarks/run llm --llama-bench` reads that program, with a script in its place."""

import importlib
import json
from pathlib import Path

import pytest
from workspace import ROOT

from kforge.errors import KforgeError

# Flash attention helps only prefill, and repacking only decode.
PROGRAM = """#!/bin/sh
[ "$1" = --help ] && { echo "  -p, --n-prompt <n>  SWITCHES"; exit 1; }
fa=0 rtr=0
while [ $# -gt 0 ]; do
  case $1 in -p) p=$2;; -n) n=$2;; -fa) fa=$2;; -rtr) rtr=$2;; -t) t=$2;; -m) m=$2;; esac
  shift 2
done
[ "$m $t" = "my model.gguf 3" ] || exit 2
prefill='{"n_prompt": '$p', "n_gen": 0, "avg_ts": '$((100 + 10 * fa - rtr))'.5}'
decode='{"n_prompt": 0, "n_gen": '$n', "avg_ts": '$((20 - fa + 5 * rtr))'}'
"""
ANSWER = """case $p,$n in
  0,*) echo "[$decode]";; *,0) echo "[$prefill]";; *) echo "[$prefill, $decode]";;
esac"""
WEIGHTS = Path("my model.gguf")


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.chdir(tmp_path)

    def make(answer=ANSWER, switches="-fa, --flash-attn -rtr, --run-time-repack", text=PROGRAM):
        (program := Path("llama-bench")).write_text(text.replace("SWITCHES", switches) + answer)
        program.chmod(0o755)
        return importlib.import_module("llama_peer.bench").LlamaBench(program, threads=3)

    return make


def test_prefill_and_decode_each_get_their_fastest_setting(bench):
    best = (peer := bench()).best(WEIGHTS, 128)
    assert str(best) == "prefill with `-fa 1 -rtr 0`, decode with `-fa 0 -rtr 1`"
    (prefill,) = peer.speeds(WEIGHTS, best.prefill, 128, 0)
    (decode,) = peer.speeds(WEIGHTS, best.decode, 0, 64)
    assert (prefill.tokens_per_s, decode.tokens_per_s) == (110.5, 25) and decode.megabytes > 0


def test_only_the_switches_that_it_has_are_tried(bench):
    assert bench(switches="-fa, --flash-attn").best(WEIGHTS, 128).prefill == ("-fa", "1")
    assert bench(switches="").best(WEIGHTS, 128).prefill == ()


def test_another_program_is_refused(bench):
    with pytest.raises(KforgeError, match="is not llama-bench"):
        bench(text="#!/bin/sh\n", answer="echo usage")


def saying(**changes):
    return f"echo '{json.dumps([{'n_prompt': 128, 'n_gen': 0, 'avg_ts': 9} | changes])}'"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("echo cannot load the model >&2; exit 1", "cannot load the model"),
        (ANSWER + "; kill -KILL $$", "this failed"),
        ("echo '| model | t/s |'", "| model | t/s |"),
        ("true", "did not print the JSON"),
        ("echo '[{\"n_prompt\": 128}]'", "did not print the JSON"),
        ("echo 5", "did not print the JSON"),
        ("echo []", "did not run the tests"),
        (saying(n_prompt=512), "did not run the tests"),
        (saying(avg_ts=None), "did not print the JSON"),
        (saying(avg_ts=0), "a speed of 0"),
        (saying(avg_ts=float("inf")), "a speed of inf"),
    ],
)
def test_what_is_no_measurement_is_an_error(bench, answer, message):
    with pytest.raises(KforgeError) as raised:
        bench(answer).speeds(WEIGHTS, (), 128, 0)
    assert message in str(raised.value)
