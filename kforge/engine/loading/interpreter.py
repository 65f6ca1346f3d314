"""Runs Starlark within limits, and turns its errors into ours."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import starlark

from kforge.engine.loading.shifts import exact_shifts
from kforge.errors import KforgeError, did_you_mean

MAX_SECONDS = 5  # of CPU time, for one file or one rule implementation
MAX_BUILTIN_SECONDS = 2 * MAX_SECONDS
MAX_CALL_DEPTH = 100

_PRELUDE = "<kforge>/"
_FRAME = re.compile(r"^  \* (.+:\d+), in (.+)$", re.MULTILINE)
_MESSAGE = re.compile(r"^error: (.*?)(?:\n *--> ([^\n]+:\d+):\d+\n.*)?\Z", re.MULTILINE | re.DOTALL)
_LABEL_STRUCT = re.compile(r'struct\(kforge_label=\\*"(.*?)\\*", .*?kforge_end=None\)')

_X = starlark.LibraryExtension
_GLOBALS = starlark.Globals.extended_by([_X.StructType, _X.Json, _X.CallStack])
_DIALECT = starlark.Dialect.extended()
_DIALECT.enable_types = starlark.DialectTypes.DISABLE


def spell_labels(text: str) -> str:
    """A label is a struct, and `"%s" % label` prints it as one: put its name there instead."""
    return _LABEL_STRUCT.sub(r"\1", text) if "kforge_label=" in text else text


def outermost(call_stack: str) -> str:
    """The line of a BUILD or WORKSPACE file from which a call came."""
    frame = _FRAME.search(call_stack)
    return frame[1] if frame else ""


class Interpreter:
    def __init__(self, on_evaluate: Callable[[str], None]) -> None:
        self.on_evaluate = on_evaluate  # told the place to blame, should the interpreter die
        self._modules: dict[str, starlark.FrozenModule] = {}
        self._raised: KforgeError | None = None
        self._deadline = 0.0
        self._options = starlark.EvalOptions(
            check_cancelled=lambda: time.process_time() > self._deadline,
            max_callstack_size=MAX_CALL_DEPTH,
        )

    def __getitem__(self, name: str) -> starlark.FrozenModule:
        return self._modules[name]

    def add_host(
        self, name: str, functions: Mapping[str, Callable[..., Any]], **values: object
    ) -> None:
        """Offer Python functions as a module. They take JSON text: other values cross slowly."""
        module = starlark.Module()
        for symbol, value in values.items():
            module[symbol] = value
        for symbol, function in functions.items():
            module.add_callable(symbol, self._guarded(function))
        self._modules[name] = module.freeze()

    def add_prelude(self, beside: str, *names: str) -> None:
        """Evaluate files of the `prelude` folder that lies beside a Python file."""
        for name in names:
            with open(os.path.join(os.path.dirname(beside), "prelude", name), "rb") as file:
                source = self.parse(_PRELUDE + name, file.read().decode())
            module = starlark.Module()
            self.evaluate(module, source, self._modules)
            self._modules[name] = module.freeze()

    def parse(self, filename: str, text: str) -> starlark.AstModule:
        self.on_evaluate(filename)
        try:
            parsed = starlark.parse(filename, text, _DIALECT)
            return (
                starlark.parse(filename, exact_shifts(text), _DIALECT) if "<<" in text else parsed
            )
        except starlark.StarlarkError as error:
            raise _translate(str(error), None, ()) from None

    def evaluate(
        self,
        module: starlark.Module,
        source: starlark.AstModule | str,
        loads: Mapping[str, starlark.FrozenModule],
        names: Iterable[str] = (),
    ) -> Any:
        """Run a parsed file, or code of the engine's own. `names` are offered for a typo."""
        if isinstance(source, str):
            source = starlark.parse(_PRELUDE, source, _DIALECT)
        loader = starlark.FileLoader(loads.__getitem__)
        self._raised = None
        self._deadline = time.process_time() + MAX_SECONDS
        kill_after(MAX_BUILTIN_SECONDS)
        try:
            return starlark.eval_with(self._options, module, source, _GLOBALS, loader).value
        except starlark.StarlarkError as error:
            raise _translate(str(error), self._raised, names) from None
        finally:
            kill_after(0)

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            left = kill_after(0)  # the function may unpack a large archive
            try:
                return function(*arguments)
            except KforgeError as error:
                self._raised = error  # Starlark passes on only its text
                raise
            finally:
                kill_after(left)

        return call


def kill_after(cpu_seconds: float) -> float:
    """For builtins, which never look at the deadline. 0 is never. Returns what was left."""
    return signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)[0]


def _translate(text: str, raised: KforgeError | None, names: Iterable[str]) -> KforgeError:
    match = _MESSAGE.search(text)
    message, innermost = match.groups() if match else (text, None)
    what, fix = (raised.what, raised.fix) if raised else _reword(message.strip(), names)
    frames = [place for place, _ in _FRAME.findall(text)] + [innermost or _PRELUDE]
    places = list(dict.fromkeys(place for place in frames if not place.startswith(_PRELUDE)))
    trail = "".join(f"\n  through {place}" for place in places[1:])
    return KforgeError(spell_labels(what) + trail, where=places[0] if places else "", fix=fix)


def _reword(message: str, names: Iterable[str]) -> tuple[str, str]:
    if message == "Evaluation cancelled":
        what = f"Starlark ran for longer than the limit of {MAX_SECONDS} seconds"
        return what, "shorten the loop, or move the work into an action"
    if "call stack overflow" in message.lower():
        return f"calls nest deeper than the limit of {MAX_CALL_DEPTH}", "end the recursion"
    if unknown := re.match(r"Variable `(\w+)` not found(?:, did you mean `(\w+)`)?", message):
        fix = did_you_mean(unknown[1], [*names, unknown[2] or ""])
        return f'"{unknown[1]}" is not defined', fix or "load() it from the file that defines it"
    if field := re.match(
        r"Object of type `dict` has no attribute `(label|files\w*|\w+_runfiles)`", message
    ):
        return f"a dependency has no .{field[1]} in kforge", f"write dep[DefaultInfo].{field[1]}"
    if message.startswith("Parse error"):
        return "syntax error" + message.removeprefix("Parse error").split(", expected one")[0], ""
    message = re.sub(re.escape(_PRELUDE) + r"\w+\.star\.", "", message.removeprefix("fail: "))
    what, _, fix = message.partition("\n  fix: ")
    return what, fix
