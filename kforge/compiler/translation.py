"""From a request of the rules to the text of a kernel, by the route that `via` names."""

from __future__ import annotations

from kforge.compiler import interface
from kforge.compiler.interface import Interface
from kforge.compiler.mlir import module, wrapper
from kforge.compiler.nests.choices import Choices
from kforge.compiler.python import kernel
from kforge.compiler.request import Request, Texts
from kforge.compiler.schedule import accumulation, reciprocals, schedule_fused
from kforge.compiler.schedule.blocking import Blocking
from kforge.compiler.schedule.gpu_tiles.options import Options
from kforge.compiler.schedule.rounding import Rounding
from kforge.compiler.text.c import C
from kforge.compiler.text.fortran import Fortran


def read(request: Request) -> tuple[Choices, Interface]:
    wanted = interface.read(request)
    wanted.require_computable(request.sources[0])
    program = kernel.read(request.sources, wanted, request.where, request.params)
    return Choices(program), wanted


def translate(choices: Choices, wanted: Interface, request: Request) -> Texts:
    via, backend, fp = request.via, request.backend, request.fp
    body = choices.choose(request.fusion).body
    if via == "mlir" and fp != "strict":
        body = accumulation.as_sums(body, {})
    if (via, backend, fp) == ("mlir", "cpu", "fast"):
        body = reciprocals.multiply_instead(body)
    fused = choices.program.with_body(body, ordered=fp == "strict")
    if via != "mlir":
        printer = C if via == "c" else Fortran
        return {"source": printer(fused, wanted, list(request.params)).file()}
    blocking = Blocking.of(request.params, request.sources[0])
    rounding, tiles = Rounding.of(request), Options.of(request, wanted.arguments)
    scheduled = schedule_fused(fused, backend, choices.warnings, blocking, rounding, tiles)
    return {
        "mlir": module.emit({wrapper.symbol(wanted): scheduled}, backend, fp),
        "wrapper": wrapper.for_checked_form(wanted, scheduled, backend),
    }
