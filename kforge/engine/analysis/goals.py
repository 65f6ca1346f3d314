"""From a request to its graph: which targets it means, what each needs, and the tests to run."""

from __future__ import annotations

import shlex
from collections.abc import Container, Mapping
from typing import Any

from kforge.engine.analysis.analyser import Analyser, IncompatibleError, path_of
from kforge.engine.analysis.collector import Pruner, execution_tags
from kforge.engine.analysis.graph import (
    MAIN_RUNFILES,
    ROOT,
    RUN_VALIDATIONS,
    RUNFILES,
    Caption,
    Goal,
    Graph,
    Recipe,
    Request,
    log_of_test,
)
from kforge.engine.analysis.lookup import Generated, Node, expand_patterns, find, passes_filter
from kforge.engine.loading.externals import opaque_name
from kforge.engine.loading.labels import Label
from kforge.engine.loading.loader import Loader
from kforge.engine.loading.package import Target
from kforge.engine.loading.sets import flatten
from kforge.engine.state.layout import BIN
from kforge.engine.state.signature import variable
from kforge.errors import KforgeError

_TIMEOUTS = {"short": 60, "moderate": 300, "long": 900, "eternal": 3600}
_SIZES = {"small": "short", "medium": "moderate", "large": "long", "enormous": "eternal"}


class Goals:
    def __init__(self, loader: Loader, request: Request, built: Container[str] | None) -> None:
        self._loader, self._request = loader, request
        self._analyser = analyser = Analyser(loader, request, built)
        self._graph = Graph([()], [], [], [], {}, [], [], {}, {}, analyser.warnings, [])
        self._pruner = Pruner(analyser.collector, self._graph)
        self._errors: list[KforgeError] | None = [] if request.keep_going else None
        self._reads: list[int] = []  # of each goal

    def graph(self) -> Graph | None:
        """None if a guess at an output may be what made analysis fail."""
        try:
            graph = self._whole()
        except KforgeError:
            if self._analyser.outputs.has_guessed:
                return None
            raise
        return None if graph.errors and self._analyser.outputs.has_guessed else graph

    def _whole(self) -> Graph:
        graph = self._graph
        graph.externals.update((k, tuple(v)) for k, v in self._loader.externals.declared.items())
        request = self._request
        labels = expand_patterns(self._loader, request.patterns, request.folder, self._errors)
        for label, by_name in labels:
            try:
                graph.goals.append(tuple(self._goal(label, by_name)))
            except KforgeError as error:
                if isinstance(error, IncompatibleError) and not by_name:
                    graph.warnings.append(f"skipping {label}, as {error.what}")
                elif self._errors is None:
                    raise
                else:
                    self._errors.append(error)
        self._pruner.check_folders()
        graph.errors.extend(dict.fromkeys(error.fields() for error in self._errors or ()))
        graph.roots.update((name, root) for name, root in self._loader.roots.items() if name)
        needed = set(flatten(self._loader.sets.members, self._loader.sets.add(self._reads)))
        reads = [tuple(read) for read in self._analyser.outputs.reads if read.path in needed]
        return graph._replace(reads=reads, hints=self._analyser.collector.hints)

    def _goal(self, label: Label, by_name: bool) -> Goal:
        sets, request = self._loader.sets, self._request
        node = self._analyser.actual(find(self._loader, label))
        summary, validations, reads = self._summarise(node)
        if (RUN_VALIDATIONS, "0") in request.variables:
            validations = 0
        groups = {"default": summary["files"], **summary.get("groups", {})}
        files = sets.add(groups.get(name) for name in _chosen(request.output_groups))
        runfiles = sets.add([summary["runfiles"]] if "executable" in summary else [])
        report = status = ""
        env = {**self._inherited(summary.get("inherit", ())), **summary.get("env", {})}
        if not all(isinstance(value, str) for value in env.values()):
            raise KforgeError(f"the environment of {label} holds more than strings")
        args = _split_args(node, summary.get("args", ()))
        if request.purpose == "test" and isinstance(node, Target) and self._is_to_run(node):
            report = summary.get("verdict", "")
            if not report:
                report, status = self._add_test(node, summary["executable"], runfiles, args, env)
        sections = summary.get("sections", {})
        needs = sets.add([files, runfiles, validations, reads, report, status, *sections.values()])
        owner = Caption(str(label), getattr(node, "where", ""), "", "")
        goal = Goal(
            label=str(label),
            files=[p for p in flatten(sets.members, files) if by_name or not self._is_opaque(p)],
            needs=self._pruner.keep(needs, owner),
            executable=summary.get("executable", ""),
            runfiles=self._pruner.keep(runfiles, owner),
            args=args,
            env=env,
            sections=sections,
            report=report,
            status=status,
        )
        self._reads.append(reads)
        return goal

    def _is_opaque(self, path: str) -> bool:
        """A goal's files are fetched, and a wildcard must not bring every toolchain and model."""
        return opaque_name(self._loader.externals.declared, path) is not None

    def _summarise(self, node: Node) -> tuple[Mapping[str, Any], int, int]:
        if isinstance(node, Target):
            analysed = self._analyser.analyse(node)
            return analysed.summary, analysed.validations, analysed.reads
        summary = {"files": path_of(node), "runfiles": None}
        made = isinstance(node, Generated) and self._analyser.analyse(node.target)
        return (summary, made.validations, made.reads) if made else (summary, 0, 0)

    def _is_to_run(self, target: Target) -> bool:
        filters = self._request.test_tag_filters
        required = [tag for tag in filters if not tag.startswith("-")]
        return (
            target.rule.test
            and all(passes_filter(target, tag) for tag in filters if tag not in required)
            and (not required or any(passes_filter(target, tag) for tag in required))
        )

    def _inherited(self, names: list[str]) -> dict[str, str]:
        values = {name: variable(name) for name in names}
        self._loader.reader.observed.variables.update(values)
        return {name: value for name, value in values.items() if value is not None}

    def _add_test(
        self, test: Target, executable: str, runfiles: int, args: list[str], env: Mapping[str, str]
    ) -> tuple[str, str]:
        request, decide = self._request, self._analyser.conditions.decide
        names = ("size", "timeout", "local", "env_inherit")
        size, length, local, inherit = (decide(test.values.get(name), name) for name in names)
        log = log_of_test(str(test.label))
        report, status = (f"{log.rpartition('/')[0]}/{name}.json" for name in ("report", "status"))
        tree = f"{executable}.runfiles"
        short_path = executable.removeprefix(BIN + "/")
        fixed = {
            "KFORGE_TEST_REPORT": f"{ROOT}/{report}",
            "PWD": f"{ROOT}/{tree}/{MAIN_RUNFILES}",
            "RUNFILES_DIR": f"{ROOT}/{tree}",
            "TEST_SRCDIR": f"{ROOT}/{tree}",
            "TEST_TARGET": str(test.label),
            "TEST_TMPDIR": f"{ROOT}/.tmp",
            "TEST_WORKSPACE": MAIN_RUNFILES,
        }
        env = {name: value.replace(RUNFILES, "") for name, value in env.items()}
        chosen = {**self._inherited(inherit or []), **env, **dict(request.test_env)}
        program = (
            "../" + short_path[9:] if short_path.startswith("external/") else "./" + short_path
        )
        recipe = Recipe(
            argv=[program, *(arg.replace(RUNFILES, "") for arg in args), *request.test_args],
            env={**dict(request.action_env), **chosen, **fixed},
            outputs=sorted([log, report, status]),
            tags=execution_tags([*test.tags, "no-remote-exec", "local" if local else ""]),
            cwd=f"{tree}/{MAIN_RUNFILES}",
            status=status,
            report=report,
            test_log=log,
            timeout=request.test_timeout or _TIMEOUTS[length or _SIZES[size or "medium"]],
        )
        caption = Caption(str(test.label), test.where, f"Testing {test.label}", "")
        self._analyser.collector.add(test, recipe, [], {executable: runfiles}, caption, {})
        return report, status


def _chosen(requested: tuple[str, ...]) -> list[str]:
    """As in Bazel, plain names replace the default group; "+name" and "-name" adjust it."""
    names = [name for name in requested if name[0] not in "+-"] or ["default"]
    names += [name[1:] for name in requested if name[0] == "+"]
    return [name for name in names if f"-{name}" not in requested]


def _split_args(node: Node, args: list[str]) -> list[str]:
    """Bazel splits the `args` attribute as a shell would."""
    try:
        return [word for arg in args for word in shlex.split(arg)]
    except ValueError as error:
        assert isinstance(node, Target)
        raise node.error(f'has "args" that a shell could not split: {error}') from None
