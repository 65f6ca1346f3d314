"""The command line that rules/mlir runs: `COMMAND REQUEST`, where the request is a JSON object.

Each command imports only what it needs, as start-up is most of its time.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path

from kforge.compiler.request import Request, Texts
from kforge.errors import KforgeError


def tables(request: Request) -> Texts:
    """Saves the parser's tables."""
    from kforge.compiler.tl.parser import Parser

    Parser().save(Path(request.tables))
    return {}


def tl(request: Request) -> Texts:
    """Compiles .tl to MLIR, and writes the C that calls it."""
    from kforge.compiler import interface
    from kforge.compiler.mlir import module, wrapper
    from kforge.compiler.schedule import schedule
    from kforge.compiler.schedule.blocking import Blocking
    from kforge.compiler.schedule.gpu_tiles.options import Options
    from kforge.compiler.schedule.rounding import Rounding
    from kforge.compiler.tl import modules
    from kforge.compiler.tl.checker import Checker
    from kforge.compiler.tl.parser import Parser

    sources, backend = request.sources, request.backend
    wanted = interface.read(request)
    wanted.require_computable(sources[0])
    files = modules.load_files(sources, Parser(Path(request.tables)), _warn)
    checker = Checker(files[sources[0]], request.params)
    blocking = Blocking.of(request.params, sources[0])
    kernel = checker.kernel(wanted, sources)
    rounding, tiles = Rounding.of(request), Options.of(request, wanted.arguments)
    kernel = schedule(kernel, backend, checker.warnings, blocking, rounding, tiles)
    _warn(*checker.warnings)
    return {
        "mlir": module.emit({wrapper.symbol(wanted): kernel}, backend, request.fp),
        "wrapper": wrapper.for_checked_form(wanted, kernel, backend),
    }


def python(request: Request) -> Texts:
    """Compiles NumPy to C, to Fortran, or to MLIR and the C that calls it."""
    from kforge.compiler import translation

    choices, wanted = translation.read(request)
    texts = translation.translate(choices, wanted, request)
    _warn(*choices.warnings)
    return texts


def nests(request: Request) -> Texts:
    """Reports a NumPy kernel's loop nests, and the legal ways to fuse them."""
    from kforge.compiler import translation
    from kforge.compiler.nests.report import report

    choices, _ = translation.read(request)
    return {"report": report(request.label, choices, request.fusion)}


def model(request: Request) -> Texts:
    """Compiles a model to entry points in C++, and the MLIR of the functions that they call."""
    from kforge.compiler.model import entry_points, exports, layouts, routines
    from kforge.compiler.model.checker import ModelChecker
    from kforge.compiler.schedule.blocking import Blocking
    from kforge.compiler.schedule.rounding import Rounding
    from kforge.compiler.tl import modules
    from kforge.compiler.tl.parser import Parser

    sources, parser = request.sources, Parser(Path(request.tables))
    files = modules.load_files(sources, parser, _warn)
    checker = ModelChecker(files, request.params, sources[0], request.contracts)
    checked = checker.model(request.entry_points, parser)
    choices = Blocking.of(request.params, sources[0]), Rounding.of(request)
    mlir, wrapper = routines.emit(checked.routines, request.backend, checker.warnings, *choices)
    _warn(*checker.warnings)
    texts = {"source": entry_points.emit(checked), "mlir": mlir, "wrapper": wrapper}
    texts["layout"] = layouts.emit({"": files[sources[0]]})
    if request.exports:
        exported = [exports.read(files[sources[0]], name) for name in request.exports]
        texts |= {"exports": exports.source(exported), "header": exports.header(exported)}
    return texts


def layout(request: Request) -> Texts:
    """Says how models read their checkpoints, without compiling them."""
    from kforge.compiler.model import layouts
    from kforge.compiler.tl import modules
    from kforge.compiler.tl.parser import Parser

    parser, mains = Parser(Path(request.tables)), request.mains
    programs = {
        main: modules.load_files([main, *request.sources], parser)[main]
        for main in {*mains.values()}
    }
    return {"layout": layouts.emit({key: programs[main] for key, main in mains.items()})}


def wrap(request: Request) -> Texts:
    """Checks a hand-written MLIR function against its op, and writes the C that calls it."""
    from kforge.compiler import interface
    from kforge.compiler.mlir import wrapper

    path, wanted = request.sources[0], interface.read(request)
    text = Path(path).read_bytes().decode(errors="replace")
    return {"wrapper": wrapper.for_source(wanted, request.backend, path, text)}


def split(request: Request) -> Texts:
    """Separates a GPU module's halves, and adds the launches to its wrapper."""
    from kforge.compiler.mlir import split

    module, wrapper = (Path(path).read_text() for path in request.sources)
    halves = split.split(module)
    return {"host": halves.host, "device": halves.device, "launchers": wrapper + halves.launchers}


def _warn(*warnings: str) -> None:
    for warning in dict.fromkeys(warnings):
        print(warning, file=sys.stderr)


_COMMANDS: dict[str, Callable[[Request], Texts]] = {
    command.__name__: command for command in (tables, tl, python, nests, model, layout, wrap, split)
}


def main(argv: list[str]) -> int:
    command, request = argv[0], Request(**json.loads(argv[1]))
    # The front end's limits on nesting hold for each function, and inlining adds them up.
    sys.setrecursionlimit(6000)
    try:
        for name, text in _COMMANDS[command](request).items():
            Path(request.outputs[name]).write_text(text)
    except KforgeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except RecursionError:
        print(f"error: {request.sources[0]}: this program is nested too deeply", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
