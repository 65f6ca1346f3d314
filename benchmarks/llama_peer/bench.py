"""A llama-bench that the user has built, from llama.cpp or a fork such as ik_llama.cpp."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from harness.programs import run

from kforge.errors import KforgeError

# Flash attention and run-time repacking, where the program has them.
SWITCHES = ("-fa", "-rtr")
SCREENING_STEPS = 16

Setting = tuple[str, ...]


@dataclass(frozen=True)
class Speed:
    tokens_per_s: float
    megabytes: float


@dataclass(frozen=True)
class Best:
    prefill: Setting
    decode: Setting

    def __str__(self) -> str:
        return f"prefill with `{' '.join(self.prefill)}`, decode with `{' '.join(self.decode)}`"


class LlamaBench:
    def __init__(self, program: Path, threads: int) -> None:
        self._program, self._threads = program.absolute(), threads
        flags = run([self._program, "--help"], check=False).stdout.decode(errors="replace")
        if "--n-prompt" not in flags:
            raise KforgeError(
                f"{program} is not llama-bench: its --help has no --n-prompt",
                fix="give --llama-bench the path of that program, such as build/bin/llama-bench",
            )
        choices = [[(flag, "0"), (flag, "1")] for flag in SWITCHES if f"{flag}," in flags]
        self._settings: list[Setting] = [sum(choice, ()) for choice in product(*choices)]

    def best(self, weights: Path, prompt: int) -> Best:
        """Tries each setting once."""
        found = {
            each: self.speeds(weights, each, prompt, SCREENING_STEPS) for each in self._settings
        }
        prefill = max(found, key=lambda each: found[each][0].tokens_per_s)
        return Best(prefill, decode=max(found, key=lambda each: found[each][1].tokens_per_s))

    def speeds(self, weights: Path, setting: Setting, prompt: int, steps: int) -> list[Speed]:
        """Of prefill and of decode, unless it has no tokens. Each starts with an empty context."""
        argv = [self._program, "-m", weights, "-t", self._threads, "-ngl", 0, "-r", 1, "-o", "json"]
        done = run([*argv, "-p", prompt, "-n", steps, *setting])
        try:
            ran = [(test["n_prompt"], test["n_gen"]) for test in done.json()]
            speeds = [float(test["avg_ts"]) for test in done.json()]
        except (KeyError, TypeError, ValueError):
            said = done.stdout[:400].decode(errors="replace")
            raise KforgeError(
                f"{self._program} did not print the JSON of llama-bench, but:\n{said}"
            ) from None
        if ran != [work for work in ((prompt, 0), (0, steps)) if any(work)]:
            raise KforgeError(f"{self._program} did not run the tests that it was asked for")
        for speed in speeds:
            if not 0 < speed < math.inf:
                raise KforgeError(f"{self._program} gave a speed of {speed} tokens a second")
        return [Speed(speed, done.megabytes) for speed in speeds]
