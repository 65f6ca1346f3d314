"""What a build gave, for people and for --json."""

from __future__ import annotations

import copy
import json
from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

from kforge.engine.analysis.graph import Goal, Request, log_of_test
from kforge.engine.execution.build import EXECUTED, REMOTE_EXECUTED, UP_TO_DATE, WAYS, Build
from kforge.engine.execution.leftovers import remove_leftovers
from kforge.engine.execution.reports import read_report
from kforge.engine.state import tree
from kforge.errors import KforgeError

_MOST_TARGETS_LISTED = 3
_WORDS = dict(
    zip(
        WAYS,
        (
            "executed",
            "from the disk cache",
            "from the remote cache",
            "executed remotely",
            "up to date",
        ),
        strict=True,
    )
)


class TestResult(NamedTuple):
    label: str
    fields: dict[str, Any]  # as in --json
    log: str
    seconds: float


def _write_log(label: str, fields: dict[str, Any]) -> None:
    """For a test that is a verdict, and so has no command to log."""
    tree.make_room(path := log_of_test(label))
    with open(path, "x", encoding="utf-8") as log:
        print(fields["status"], fields.get("reason") or fields.get("note", ""), sep="\n", file=log)


def empty_result() -> dict[str, Any]:
    actions = dict.fromkeys(WAYS, 0)
    return {"ok": True, "actions": actions, "targets": {}, "tests": {}, "tuning": {}, "errors": []}


class Outcome:
    def __init__(self, build: Build, request: Request, *, settled: bool) -> None:
        graph = build.files.graph
        self.ok = not build.errors and not graph.errors
        self.repeatable = self.ok and settled and build.reusable
        self.goals = build.complete_goals()  # those that were built
        self.warnings, self.notices = graph.warnings, build.notices
        self.files = build.files
        self._build = build
        self._ways = build.ways
        if not (self.idle or request.output_groups):
            remove_leftovers(self.goals, self._producers)
        for goal in self.goals:
            if goal.executable and request.purpose != "test":
                build.files.link_runfiles(goal.executable, goal.runfiles)

    @property
    def idle(self) -> bool:
        return set(self._ways.values()) <= {UP_TO_DATE}

    def repeated(self) -> Outcome:
        """As the same command would find things next."""
        again = copy.copy(self)
        again._ways = dict.fromkeys(self._ways, UP_TO_DATE)
        return again

    def add_to(self, result: dict[str, Any]) -> None:
        for way, count in Counter(self._ways.values()).items():
            result["actions"][way] += count
        for goal in self.goals:
            result["targets"][goal.label] = {"files": [self.files.locate(f) for f in goal.files]}
            for section, path in goal.sections.items():
                try:
                    with open(self.files.locate(path), "rb") as file:
                        value = json.load(file, object_hook=self._fill_in_cached)
                except ValueError as error:
                    what = f"the report of {goal.label} is not JSON: {error}"
                    raise KforgeError(what, where=path, label=goal.label) from None
                result.setdefault(section, {})[goal.label] = value
        result["tests"].update((test.label, test.fields) for test in self.tests())

    def tests(self) -> list[TestResult]:
        built = {goal.label for goal in self.goals}
        goals = (Goal(*fields) for fields in self.files.graph.goals)
        return [self._test(goal, goal.label in built) for goal in goals if goal.report]

    def describe(self) -> list[str]:
        few = self.goals if len(self.files.graph.goals) <= _MOST_TARGETS_LISTED else []
        lines = [
            line
            for goal in few
            if goal.files
            for line in (goal.label, *(f"  {self.files.locate(path)}" for path in goal.files))
        ]
        return [*lines, self.summary()]

    def summary(self) -> str:
        counts = Counter(self._ways.values())
        ways = ", ".join(f"{counts[way]} {words}" for way, words in _WORDS.items() if counts[way])
        targets = f"{len(self.goals)} target{'s' * (len(self.goals) != 1)}"
        return f"{f'Built {targets}' if self.ok else 'The build failed'}: {ways or 'no action'}"

    @cached_property
    def _producers(self) -> dict[str, int]:
        return self._build.producers()

    def _is_cached(self, path: str) -> bool:
        return self._ways.get(self._producers.get(path, -1)) not in (EXECUTED, REMOTE_EXECUTED)

    def _fill_in_cached(self, value: dict[str, Any]) -> Any:
        """A report is itself cached, so it asks with {"$cached": [outputs]} about this command."""
        return all(map(self._is_cached, value["$cached"])) if "$cached" in value else value

    def _test(self, goal: Goal, built: bool) -> TestResult:
        if not built:
            fields = {"status": "failed", "reason": "it was not built", "cached": False}
            return TestResult(goal.label, {"device": "cpu", **fields}, "", 0.0)
        fields = {"status": "passed" if goal.status else "failed", "device": "cpu"}
        fields |= read_report(goal.report)
        log = ""
        if goal.status:
            end = read_report(goal.status)
            log = end["output"]
            if end["status"] != "ok" and fields["status"] != "failed":
                fields |= {"status": "failed", "reason": log.rstrip().rpartition("\n")[2]}
        if fields["status"] not in ("passed", "skipped"):
            fields["status"] = "failed"
        if not goal.status:
            _write_log(goal.label, fields)
        fields["cached"] = self._is_cached(goal.report)
        seconds = self._build.seconds.get(self._producers.get(goal.report, -1), 0.0)
        return TestResult(goal.label, fields, log, 0.0 if fields["cached"] else seconds)
