"""A checked model."""

from __future__ import annotations

from dataclasses import dataclass, field

from kforge.compiler.ir import Block, Buffer, Expr, Kernel, Loop, Part, Var
from kforge.compiler.source import Span


@dataclass(frozen=True)
class Question:
    """A method of the runtime's `Loader`, about the first of `keys` that config.json has."""

    reader: str
    keys: tuple[str, ...] = ()
    argument: Expr | str | None = None


@dataclass(frozen=True)
class Setting:
    """What the checkpoint answers. After `each_is` that is a list, for the operation "item"."""

    var: Var
    question: Question


@dataclass(frozen=True)
class Declaration:
    """A method of `Loader` that takes a name, and perhaps a list."""

    method: str
    name: str
    items: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Requirement:
    condition: Expr
    problem: str


@dataclass(frozen=True)
class Stored:
    """A tensor of the checkpoint, or zeros. In `name`, {} is the layer and {*} the expert."""

    name: str | None
    transposed: bool = False
    added: float = 0.0


@dataclass(frozen=True)
class Choice:
    condition: Expr
    then: Origin
    otherwise: Origin


# Where a weight comes from. A buffer is another weight.
Origin = Stored | Buffer | Choice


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
    setup: list[Setting | Declaration | Requirement | Weight | Buffer] = field(default_factory=list)
    entry_points: list[EntryPoint] = field(default_factory=list)
    # The functions that no given kernel replaces, by their names in C.
    routines: dict[str, Kernel] = field(default_factory=dict)
    # For each given kernel, as rows.py finds them in its function's body.
    roles: dict[str, str | None] = field(default_factory=dict)
    # Buffers that stand for one layer of a weight: that weight, the layer, and where it was chosen.
    layers: dict[Buffer, tuple[Weight, Expr, Span]] = field(default_factory=dict)
