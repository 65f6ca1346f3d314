"""Arranges a checked kernel's loops for a backend, without changing what it computes."""

from __future__ import annotations

from dataclasses import replace

from kforge.compiler import checks, walk
from kforge.compiler.ir import Block, Buffer, Kernel, Load
from kforge.compiler.schedule import (
    bands,
    cpu,
    dependence,
    divisions,
    fusion,
    gpu,
    interchange,
    lockstep,
    packing,
    pairs,
    rolling,
    sliding,
    speculation,
    sums,
    totals,
    words,
)
from kforge.compiler.schedule.blocking import Blocking
from kforge.compiler.schedule.gpu_tiles.options import Options
from kforge.compiler.schedule.rounding import Rounding

_USUAL, _EXACT, _PLAIN = Blocking(), Rounding(), Options()


def schedule(
    kernel: Kernel,
    backend: str,
    warnings: list[str],
    blocking: Blocking = _USUAL,
    rounding: Rounding = _EXACT,
    tiles: Options = _PLAIN,
) -> Kernel:
    body = fusion.inline_producers(rounding.settle(kernel.body), kernel.shared)
    return schedule_fused(
        replace(kernel, body=fusion.fuse_rows(body)), backend, warnings, blocking, rounding, tiles
    )


def schedule_fused(
    kernel: Kernel,
    backend: str,
    warnings: list[str],
    blocking: Blocking,
    rounding: Rounding,
    tiles: Options,
) -> Kernel:
    """For a kernel whose fusion has been chosen."""
    body = independent_nests(kernel, backend, warnings)
    if backend == "cpu":
        body = totals.among_threads(body, kernel.names)
        body = rolling.roll_stencils(body, kernel.names)
        body = bands.fuse_chains(body, blocking, kernel.names, cpu.THREADS)
        body = sliding.in_bands(body, blocking, kernel.names)
        body = words.on_dot_instructions(body, rounding, blocking, kernel.names, cpu.THREADS)
        body = packing.pack_products(body, blocking, kernel.names, cpu.THREADS)
        body = lockstep.across_rows(body, kernel.names)
        body = pairs.of_neighbours(body, kernel.names)
        body = divisions.hoist(body, kernel.names)
        body = cpu.Scheduler(kernel, warnings).run(body)
    else:
        body = gpu.Scheduler(kernel, warnings, tiles).run(body)
    body = sums.in_parts(body, kernel.names)
    cell = Buffer(kernel.names.fresh("failure"), "i32", ())
    failures = checks.Failures(Load(cell, ()))
    body, problems = failures.lower(body), tuple(failures.problems)
    parameters = kernel.parameters + (cell,) * bool(problems)
    return replace(kernel, parameters=parameters, body=body, problems=problems)


def independent_nests(kernel: Kernel, backend: str, warnings: list[str]) -> Block:
    """The body, with temporaries as small as they can be, and `Nest`s where order cannot matter."""
    body = fusion.contract(kernel.body, kernel.names, kernel.shared)
    body = speculation.speculate(body, {})
    if not any(loop.hint for loop in walk.inner_loops(body).values()):
        body = interchange.parallel_outside(body, backend, kernel.names)
    return dependence.find_nests(body, warnings)
