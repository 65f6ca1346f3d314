"""The command line that rules/mlir runs: `COMMAND REQUEST`, where the request is a JSON object.

Each command imports only what it needs, as start-up is most of its time.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kforge.errors import KforgeError

Request = Mapping[str, Any]


def tables(request: Request) -> None:
    """Saves the parser's tables."""
    from kforge.compiler.tl.parser import Parser

    Parser().save(Path(request["output"]))


def tl(request: Request) -> None:
    """Compiles .tl to MLIR, and writes the C that calls it."""
    from kforge.compiler import interface
    from kforge.compiler.mlir import module, wrapper
    from kforge.compiler.schedule import schedule
    from kforge.compiler.tl import modules
    from kforge.compiler.tl.checker import Checker
    from kforge.compiler.tl.parser import Parser

    sources, backend = request["sources"], request["backend"]
    wanted = interface.read(request["contract"], request["types"])
    checker = Checker(modules.load(sources, Parser(Path(request["tables"]))), request["params"])
    kernel = schedule(checker.kernel(wanted, sources), backend, checker.warnings)
    mlir = module.emit({wrapper.symbol(wanted): kernel}, backend, request["fp"])
    Path(request["mlir"]).write_text(mlir)
    Path(request["wrapper"]).write_text(wrapper.for_checked_form(wanted, kernel, backend))
    _warn(checker.warnings)


def python(request: Request) -> None:
    """Compiles NumPy to C, to Fortran, or to MLIR and the C that calls it."""
    from kforge.compiler import translation

    choices, wanted = translation.read(request)
    for name, text in translation.translate(choices, wanted, request).items():
        Path(request[name]).write_text(text)
    _warn(choices.warnings)


def nests(request: Request) -> None:
    """Reports a NumPy kernel's loop nests, and the legal ways to fuse them."""
    from kforge.compiler import translation
    from kforge.compiler.nests.report import report

    choices, _ = translation.read(request)
    found = report(request["label"], choices, request["fusion"])
    Path(request["report"]).write_text(json.dumps(found))


def model(request: Request) -> None:
    """Compiles a model to entry points in C++, and the MLIR of the functions that they call."""
    from kforge.compiler.model import entry_points, routines
    from kforge.compiler.model.checker import ModelChecker
    from kforge.compiler.tl import modules
    from kforge.compiler.tl.parser import Parser

    sources, parser = request["sources"], Parser(Path(request["tables"]))
    files = modules.load_files(sources, parser)
    checker = ModelChecker(files, request["params"], sources[0], request["contracts"])
    checked = checker.model(request["entry_points"], parser)
    mlir, wrapper = routines.emit(checked.routines, request["backend"], checker.warnings)
    Path(request["source"]).write_text(entry_points.emit(checked))
    Path(request["mlir"]).write_text(mlir)
    Path(request["wrapper"]).write_text(wrapper)
    _warn(checker.warnings)


def wrap(request: Request) -> None:
    """Checks a hand-written MLIR function against its op, and writes the C that calls it."""
    from kforge.compiler import interface
    from kforge.compiler.mlir import wrapper

    path, wanted = request["source"], interface.read(request["contract"], request["types"])
    text = Path(path).read_bytes().decode(errors="replace")
    Path(request["wrapper"]).write_text(wrapper.for_source(wanted, request["backend"], path, text))


def split(request: Request) -> None:
    """Separates a GPU module's halves, and adds the launches to its wrapper."""
    from kforge.compiler.mlir import split

    halves = split.split(Path(request["module"]).read_text())
    Path(request["host"]).write_text(halves.host)
    Path(request["device"]).write_text(halves.device)
    Path(request["launchers"]).write_text(Path(request["wrapper"]).read_text() + halves.launchers)


def _warn(warnings: list[str]) -> None:
    for warning in dict.fromkeys(warnings):
        print(warning, file=sys.stderr)


_COMMANDS: dict[str, Callable[[Request], None]] = {
    command.__name__: command for command in (tables, tl, python, nests, model, wrap, split)
}


def main(argv: list[str]) -> int:
    command, request = argv
    # The front end's limits on nesting hold for each function, and inlining adds them up.
    sys.setrecursionlimit(6000)
    try:
        _COMMANDS[command](json.loads(request))
    except KforgeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except RecursionError:
        source = json.loads(request)["sources"][0]
        print(f"error: {source}: this program is nested too deeply", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
