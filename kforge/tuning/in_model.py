"""Times a matrix's finalists inside a program that links it.

There, the other kernels share the caches and the threads, and the best variant can be another.
"""

from __future__ import annotations

import filecmp
import json
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from kforge.errors import KforgeError, UsageError
from kforge.tuning import race, stats
from kforge.tuning.pins import Pins
from kforge.tuning.standings import Case, InModel, ProgramRow, Row, pins_of

FINALISTS = 4
RACE_SECONDS = 20.0
MAX_ROUNDS = 25

# Long enough that prefill is batched, and takes a fair share of the time.
_PROMPT = "Once upon a time there was a small village. " * 7
MODEL_ARGUMENTS = ("--json", "--ignore-eos", "--prompt", _PROMPT, "--steps", "32")
_RATES = {"prefill_tokens_per_s": "prompt_ids", "decode_tokens_per_s": "output_ids"}


@dataclass(frozen=True)
class Program:
    executable: str
    arguments: Sequence[str]
    env: Mapping[str, str]
    cwd: str


class ProgramRunner:
    """A `race.Runner` whose sample is one run of a program."""

    workloads = 1

    def __init__(self, label: str, programs: Mapping[str, Program], timeout: float) -> None:
        self._label, self._programs, self._timeout = label, programs, timeout
        self.seconds = 0.0
        self.rates: dict[str, list[dict[str, float]]] = {variant: [] for variant in programs}

    def sample(self, variant: str, workload: int) -> float:
        """A model's own figures leave out its loading. Any other program is timed whole."""
        start = time.perf_counter()
        output = self.run(variant)
        seconds = time.perf_counter() - start
        self.seconds += seconds
        try:
            said = json.loads(output)
            rates = {rate: float(said[rate]) for rate in _RATES}
            seconds = sum(len(said[ids]) / rates[rate] for rate, ids in _RATES.items())
            self.rates[variant].append(rates)
        except (ValueError, KeyError, TypeError, ZeroDivisionError):
            pass
        return seconds * 1e9

    def run(self, variant: str) -> bytes:
        program = self._programs[variant]
        try:
            done = subprocess.run(
                [program.executable, *program.arguments],
                cwd=program.cwd,
                env={**os.environ, **program.env},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._timeout,
            )
        except subprocess.TimeoutExpired:
            raise KforgeError(
                f"with {variant} it ran for over {self._timeout:g} s",
                where=self._label,
                fix="give it less to do, with arguments after --",
            ) from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-2000:]
            what = f"with {variant} it ended with code {done.returncode}\n{said}".strip()
            raise KforgeError(what, where=self._label)
        return done.stdout


Link = Callable[[Pins, str], Program]  # builds the program with pins that choose this variant


def retime(cases: Sequence[Case], label: str, link: Link, timeout: float) -> list[Case]:
    """A matrix's cases with `in_model`, and with another winner where that is clearly faster."""
    cases = list(cases)
    for index, case in enumerate(cases):
        rows = _finalists(case)
        if len(rows) < 2:
            continue
        pins = pins_of([other for other in cases if other.target == case.target])
        programs = {
            variant: link({case.target: pins | {case.case: case.pin_of(row)}}, variant)
            for variant, row in rows.items()
        }
        first, *others = (program.executable for program in programs.values())
        if all(filecmp.cmp(first, other, shallow=False) for other in others):
            raise UsageError(
                f"{label} is the same whichever variant of {case.matrix} wins",
                fix=f"name a program that links the matrix statically, for {case.target}",
            )
        runner = ProgramRunner(label, programs, timeout)
        runner.run(next(iter(programs)))  # brings the program's files into memory
        samples = race.race(runner, list(programs), RACE_SECONDS, MAX_ROUNDS)
        cases[index] = _concluded(case, label, rows, samples, runner.rates)
    return cases


def _finalists(case: Case) -> dict[str, Row]:
    """The winner, the pinned variant and the next best, each with code of its own."""
    rows = [row for row in case.timed if not row.candidate]
    by_code: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: not (case.is_winner(row.id) or case.is_pinned(row.id))):
        by_code.setdefault(row.same_code_as or row.id, row)
    return {row.id: row for row in list(by_code.values())[:FINALISTS]}


def _concluded(
    case: Case,
    label: str,
    rows: Mapping[str, Row],
    samples: Mapping[str, stats.Samples],
    rates: Mapping[str, Sequence[Mapping[str, float]]],
) -> Case:
    ranked = sorted(samples, key=lambda variant: race.standing(samples[variant]))
    best = ranked[0]
    holder = max(rows, key=lambda variant: (case.is_pinned(variant), case.is_winner(variant)))
    winner, why = holder, f"no other is clearly faster inside {label}"
    if race.displaces(samples[best], samples[holder], case.min_speedup):
        gain = stats.slowdown(samples[holder], samples[best]).median
        winner, why = best, f"{label} is {gain:.2f}x as fast as with {holder}"

    def figures(variant: str) -> ProgramRow:
        times, runs = samples[variant], rates[variant]
        medians = {rate: stats.median([run[rate] for run in runs]) for rate in _RATES if runs}
        score, spread = round(stats.score(times)), round(stats.spread(times), 4)
        return ProgramRow(variant, score, spread, len(times[0]), **medians)

    in_model = InModel(label, len(samples[best][0]), [figures(variant) for variant in ranked])
    return replace(case, winner=rows[winner], why=why, in_model=in_model)
