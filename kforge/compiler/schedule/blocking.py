"""The sizes of a contraction's tiles, which a kernel's `params` can set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields

from kforge.errors import KforgeError

_MAX_TILE = 1024
_MAX_REGISTERS = {"register_rows": 16, "register_columns": 64, "dot_rows": 12, "dot_columns": 32}
# A product with no more rows gives each the result that it gets alone.
FEW_ROWS = 16


@dataclass(frozen=True)
class Blocking:
    # The left factor's tile should fit a core's second cache, and a strip of the right its first.
    rows: int = 528
    columns: int = 512
    depth: int = 160
    # Of f32. With their operands, they fill the 16 registers of AVX2, or the 32 of NEON.
    register_rows: int = 6
    register_columns: int = 16
    # For dot instructions: the sums in registers, and the words of a row that are unpacked at once.
    dot_rows: int = 6
    dot_columns: int = 16
    dot_depth: int = 320
    # The rows with sliding ranges that are multiplied together.
    sliding_rows: int = 48

    @staticmethod
    def of(params: Mapping[str, object], source: str) -> Blocking:
        sizes = {}
        for field in fields(Blocking):
            name, most = f"PRODUCT_{field.name.upper()}", _MAX_REGISTERS.get(field.name, _MAX_TILE)
            step = 8 if field.name in ("register_columns", "dot_columns") else 1
            size = params.get(name, field.default)
            if type(size) is not int or size not in range(step, most + 1, step):
                raise KforgeError(
                    f"the param {name} is {size!r}, which cannot be the size of a tile",
                    where=source,
                    fix=f"use {'a multiple of 8' if step > 1 else 'a whole number'}"
                    f" from {step} to {most}",
                )
            sizes[field.name] = size
        return Blocking(**sizes)
