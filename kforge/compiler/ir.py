"""The checked form: typed loops over buffers, with every call inlined and every slice resolved.

A front end produces a `Kernel` whose loops are all `For` and whose meaning is sequential.
Scheduling adds `Nest`s, whose iterations are independent. Variables and buffers are compared by
identity, and their names are unique within a kernel.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

from kforge.compiler.source import Span
from kforge.contract.dtypes import DTYPES

Type = Literal["bool", "int", "f32", "f64"]

# The type of a model's weight, which is known only once a checkpoint is loaded.
ANY_FLOAT = "any float"

_COMPUTES_IN: dict[str, Type] = {"bool": "bool", "int": "int", "float": "f32", "block": "f32"}

# What reading an element of each storage type gives. All integers compute in 64 bits.
VALUE_TYPES: dict[str, Type] = {
    name: "f64" if name == "f64" else _COMPUTES_IN[dtype.kind] for name, dtype in DTYPES.items()
} | {ANY_FLOAT: _COMPUTES_IN["float"]}
QUANTIZED = tuple(name for name, dtype in DTYPES.items() if dtype.kind == "block")
# Floats that are stored in fewer bits than they compute in.
NARROW_FLOATS = tuple(n for n, dtype in DTYPES.items() if dtype.kind == "float" and dtype.size < 4)
# Integers that the 64 signed bits of the arithmetic cannot hold.
TOO_WIDE = tuple(n for n, t in DTYPES.items() if t.kind == "int" and t.integers[-1] >= 2**63)
READ_ONLY_TYPES = (*QUANTIZED, ANY_FLOAT)

# An `Op` that gives its operand. As a factor of a sum, that may be rounded for a `Dot`.
MAY_ROUND = "may_round"


def storage_type(value_type: Type) -> str:
    """The storage type that holds a value exactly."""
    return "i64" if value_type == "int" else value_type


@dataclass(frozen=True, eq=False)
class Var:
    name: str
    type: Type = "int"
    mutable: bool = False


@dataclass(frozen=True, eq=False)
class Buffer:
    """A contiguous, row-major array."""

    name: str
    dtype: str
    shape: tuple[Expr, ...]
    writable: bool = True
    # Bounds on `shape` that hold whatever the data, where the front end knows tighter ones.
    capacity: tuple[Expr, ...] | None = None


@dataclass(frozen=True)
class Const:
    value: int | float
    type: Type = "int"


@dataclass(frozen=True)
class Load:
    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def type(self) -> Type:
        return VALUE_TYPES[self.buffer.dtype]


@dataclass(frozen=True)
class Op:
    """Arithmetic, a comparison or a maths function. Integer `div` and `mod` round down.

    A quotient by 0 is 0, so a schedule may work out a size ahead of the test that guards it.
    "select" evaluates both sides. Scheduling adds "threads", the size of the CPU's team, and
    "prefetch", which only asks for the memory of a `Load`.
    """

    name: str
    args: tuple[Expr, ...]
    type: Type

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.name, self.args, self.type))


@dataclass(frozen=True)
class Cast:
    """`value`, rounded or wrapped to what `dtype` can store."""

    value: Expr
    dtype: str

    @property
    def type(self) -> Type:
        return VALUE_TYPES[self.dtype]


@dataclass(frozen=True)
class Select:
    """Evaluates only the chosen branch, so the condition can guard a load."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def type(self) -> Type:
        return self.then.type


@dataclass(frozen=True)
class Hint:
    """What the author asked of one loop."""

    span: Span
    parallel: bool
    tile: int | None


@dataclass(frozen=True)
class Loop:
    """`index` takes each value from `start` up to, but not including, `stop`."""

    index: Var
    start: Expr
    stop: Expr
    hint: Hint | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Reduce:
    """Combines `value` over a loop, in any order."""

    op: Literal["add", "max", "min"]
    loop: Loop
    value: Expr
    # Set by scheduling: the loop is spread over the lanes of a vector or a warp.
    across_lanes: bool = False
    # Forbids that, so that the result is the same under every schedule.
    ordered: bool = False

    @property
    def type(self) -> Type:
        return self.value.type

    @property
    def identity(self) -> Const:
        low, high = (-(2**63), 2**63 - 1) if self.type == "int" else (-math.inf, math.inf)
        return Const({"add": 0, "max": low, "min": high}[self.op], self.type)


Expr = Var | Const | Load | Op | Cast | Select | Reduce


@dataclass(frozen=True)
class Assign:
    var: Var
    value: Expr
    span: Span
    # A variable lives from the assignment that declares it to the end of that block.
    declares: bool = True


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    span: Span


@dataclass(frozen=True)
class Alloc:
    """Makes an uninitialised buffer, which lives until the end of its block."""

    buffer: Buffer
    span: Span


@dataclass(frozen=True)
class For:
    loop: Loop
    body: Block
    span: Span
    # Set by a GPU's schedule, where unrolling would only cost registers and time to compile.
    is_rolled: bool = False


@dataclass(frozen=True)
class While:
    condition: Expr
    body: Block
    span: Span


@dataclass(frozen=True)
class If:
    condition: Expr
    then: Block
    otherwise: Block
    span: Span


@dataclass(frozen=True)
class Require:
    """The call fails with `problem` if the integer `margin` is negative. See checks.py."""

    margin: Expr
    problem: str
    span: Span


@dataclass(frozen=True)
class Private:
    """A buffer of which each thread (on a GPU, each block) has its own copy."""

    buffer: Buffer
    elements: Expr
    shared: bool = False


@dataclass(frozen=True)
class Dot:
    """An instruction that sums the products of the `element`s in each 32 bits of two vectors."""

    TERMS: ClassVar = 32  # in one step of a sum
    LANES: ClassVar = 8
    EXTRAS: ClassVar = 2  # words after those of a rounded step

    instruction: str
    element: Literal["i8", "i16", "bf16", "f32"]
    # Added to each weight, for an instruction that wants them unsigned.
    offset: int = 0

    @property
    def is_scaled(self) -> bool:
        return DTYPES[self.element].kind == "int"

    @property
    def words(self) -> int:
        return self.TERMS * DTYPES[self.element].size // 4


Form = Literal["loops", "registers", "copy", "transpose", "lockstep", "round", "unpack", "dots"]


@dataclass(frozen=True)
class Simd:
    """How one CPU thread runs a nest whose body has no loops but reductions."""

    lanes: Var | None
    unroll: tuple[int, ...]
    # "registers": two loops of constant lengths, which are rows of one vector each.
    # "copy": one store, which may be repeated, so the last vector overlaps the one before.
    # "transpose": one store, whose value has `lanes` and whose target follows the last loop.
    # "lockstep": one loop of constant length, which is one vector. Its body may have loops.
    # "round", "unpack" and "dots" have a `dot`, and are described in mlir/words.py.
    form: Form = "loops"
    dot: Dot | None = None


@dataclass(frozen=True)
class Nest:
    """Independent iterations of loops whose bounds do not depend on each other.

    `unit` is what runs one iteration: "cpu" (one of the threads), "simd" (the current thread), or
    a GPU's "block", "warp" or "thread". It is empty until a backend's scheduler has chosen.
    A "tile" is a block whose threads each run the body as their own, and meet at `Barrier`s.
    """

    loops: tuple[Loop, ...]
    body: Block
    span: Span
    unit: Literal["", "cpu", "simd", "block", "tile", "warp", "thread"] = ""
    private: tuple[Private, ...] = ()
    simd: Simd | None = None
    # Whether there is enough work for more than one CPU thread, or one warp of a block.
    threaded: Expr | None = None
    # Whether all iterations take about as long.
    is_even: Expr | None = None


@dataclass(frozen=True)
class Barrier:
    span: Span


@dataclass(frozen=True)
class Part:
    """Consecutive elements of a buffer, from number `offset` on."""

    buffer: Buffer
    offset: Expr
    shape: tuple[Expr, ...]


@dataclass(frozen=True)
class Invoke:
    """A call of a kernel's entry point. Only a model's forward pass has them."""

    entry: str
    arguments: tuple[Part | Expr, ...]
    span: Span


Stmt = Assign | Store | Alloc | For | While | If | Require | Nest | Barrier | Invoke
Block = tuple[Stmt, ...]


class Names:
    """Hands out names that are unique within one kernel."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: tuple[Buffer | Var, ...]
    body: Block
    span: Span
    names: Names
    # The names of buffers that the author wants in a GPU's shared memory, and where they said so.
    shared: dict[str, Span] = field(default_factory=dict)
    # Set by scheduling: what can go wrong in a call. If anything can, the last parameter is an i32
    # that starts at 0, and gets the number of the problem, counted from 1.
    problems: tuple[str, ...] = ()
