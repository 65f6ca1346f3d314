"""A checked model."""

from __future__ import annotations

from dataclasses import dataclass, field

from kforge.compiler.ir import Block, Buffer, Expr, Kernel, Loop, Part, Var
from kforge.compiler.source import Span


@dataclass(frozen=True)
class Setting:
    """A member of config.json, or with no `key` the context length, at most `default`."""

    var: Var
    key: str | None
    default: Expr | None


@dataclass(frozen=True)
class Expectation:
    key: str
    supported: tuple[str, ...] | None  # None if any value will do


@dataclass(frozen=True)
class Choice:
    condition: Expr
    then: Origin
    otherwise: Origin


# Where a weight comes from: its name in the checkpoint, or another weight.
Origin = str | Buffer | Choice


@dataclass(frozen=True)
class Weight:
    """One tensor, or one for each step of `layers`."""

    buffer: Buffer
    layers: Loop | None
    origin: Origin


@dataclass(frozen=True)
class EntryPoint:
    """A function that the runtime calls. Its body only allocates, counts and invokes."""

    name: str
    parameters: tuple[Buffer | Var, ...]
    body: Block
    results: tuple[Part, ...]


@dataclass
class Model:
    path: str
    # In an order in which each needs only those before it. A buffer is state.
    setup: list[Setting | Expectation | Weight | Buffer] = field(default_factory=list)
    entry_points: list[EntryPoint] = field(default_factory=list)
    # The functions that no given kernel replaces, by their names in C.
    routines: dict[str, Kernel] = field(default_factory=dict)
    # Buffers that stand for one layer of a weight: that weight, the layer, and where it was chosen.
    layers: dict[Buffer, tuple[Weight, Expr, Span]] = field(default_factory=dict)
