"""MLIR text: names, regions and source locations."""

from __future__ import annotations

import math
import struct
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kforge.compiler.ir import Names
from kforge.compiler.source import Span


class Value(NamedTuple):
    """An SSA value: a scalar, or a vector of `lanes` elements."""

    name: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_of(self.element, self.lanes)

    def __str__(self) -> str:
        return self.name


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"vector<{lanes}x{element}>"


def quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


class Writer:
    """Writing an operation that is already in scope gives back its value."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self._lines: list[str] = []
        self._later: list[str] = []
        self._depth = 0
        self._names = Names()
        self._count = 0
        self._known: ChainMap[str, str] = ChainMap()
        self._epoch = 0
        self._locations: dict[Span, str] = {}

    def text(self) -> str:
        aliases = [
            f"{alias} = loc({quoted(span.path)}:{span.line}:{span.column})"
            for span, alias in self._locations.items()
        ]
        return "\n".join([*aliases, "", *self._lines, *self._later, ""])

    def name(self, stem: str = "") -> str:
        self._count += not stem
        return f"%{self._names.fresh(stem) if stem else self._count}"

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def op(self, text: str) -> None:
        alias = self._locations.setdefault(self.span, f"#loc{len(self._locations)}")
        self.line(f"{text} loc({alias})")

    def annotate(self, attribute: str) -> None:
        """Gives it to the operation whose region has just ended."""
        self._lines[-1] = self._lines[-1].replace("}", f"}} {{{attribute}}}", 1)

    def pure(self, text: str, element: str, lanes: int = 1, stem: str = "") -> Value:
        return Value(self._once(text, text, stem), element, lanes)

    def read(self, text: str, element: str, lanes: int = 1) -> Value:
        """An operation that reads memory: it is shared only until `memory_changed`."""
        return Value(self._once(f"{self._epoch} {text}", text, ""), element, lanes)

    def hint(self, text: str) -> None:
        """An operation without a result, which is of no use twice."""
        if text not in self._known:
            self._known[text] = ""
            self.op(text)

    def memory_changed(self) -> None:
        self._epoch += 1

    def _once(self, key: str, text: str, stem: str) -> str:
        if key not in self._known:
            self._known[key] = self.name(stem)
            self.op(f"{self._known[key]} = {text}")
        return self._known[key]

    def constant(self, number: float, element: str = "index", lanes: int = 1) -> Value:
        text = _float(number, element) if element[0] == "f" else str(int(number))
        stem = f"c{text}" if element == "index" and lanes == 1 and number >= 0 else ""
        text = text if lanes == 1 else f"dense<{text}>"
        return self.pure(
            f"arith.constant {text} : {vector_of(element, lanes)}", element, lanes, stem
        )

    def spread(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        to = vector_of(value.element, lanes)
        return self.pure(f"vector.broadcast {value} : {value.type} to {to}", value.element, lanes)

    def arith(self, op: str, first: Value, *rest: Value | int, flags: str = "") -> Value:
        """An operation whose operands and result have one type, once scalars are broadcast."""
        lanes = max(x.lanes for x in (first, *rest) if isinstance(x, Value))
        operands = [
            self.spread(x, lanes)
            if isinstance(x, Value)
            else self.constant(x, first.element, lanes)
            for x in (first, *rest)
        ]
        text = f"{op} {', '.join(map(str, operands))}{flags} : {operands[0].type}"
        return self.pure(text, "i1" if op.startswith("arith.cmp") else first.element, lanes)

    def convert(self, op: str, value: Value, element: str) -> Value:
        to = vector_of(element, value.lanes)
        return self.pure(f"{op} {value} : {value.type} to {to}", element, value.lanes)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        text = f"vector.shuffle {first}, {second} {list(lanes)} : {first.type}, {second.type}"
        return self.pure(text, first.element, len(lanes))

    @contextmanager
    def region(self, opening: str, *, last: bool = True, isolated: bool = False) -> Iterator[None]:
        """`opening {`, and unless another region of the same operation follows, `}`."""
        outer, span = self._known, self.span
        self._known = ChainMap() if isolated else outer.new_child()
        self.line(f"{opening} {{")
        self._depth += 1
        self.memory_changed()
        yield
        self.memory_changed()
        self._depth -= 1
        self._known, self.span = outer, span
        if last:
            self.op("}")

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What is written meanwhile goes to the end of the file."""
        outer, self._lines, self._depth = (self._lines, self._depth), [], 0
        yield
        self._later += self._lines
        self._lines, self._depth = outer

    def results(self, like: Sequence[Value]) -> tuple[list[Value], str, str]:
        """New values of the same types; what goes before their operation; and its `-> (types)`."""
        values = [value._replace(name=self.name()) for value in like]
        if not values:
            return [], "", ""
        return values, f"{', '.join(map(str, values))} = ", f" -> ({types(values)})"

    def give(self, values: Sequence[Value]) -> None:
        if values:
            self.op(f"scf.yield {', '.join(map(str, values))} : {types(values)}")

    def loop(
        self,
        stem: str,
        bounds: tuple[Value, Value, Value | int],
        carried: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value] | None],
    ) -> list[Value]:
        start, stop, step = bounds
        step = step if isinstance(step, Value) else self.constant(step)
        index = Value(self.name(stem), "index")
        results, prefix, suffix = self.results(carried)
        inside = self.results(carried)[0]
        pairs = ", ".join(f"{new} = {old}" for new, old in zip(inside, carried, strict=True))
        suffix = f" iter_args({pairs}){suffix}" if carried else ""
        with self.region(f"{prefix}scf.for {index} = {start} to {stop} step {step}{suffix}"):
            self.give(body(index, inside) or ())
        return results

    def branch(
        self,
        condition: Value,
        like: Sequence[Value],
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        results, prefix, suffix = self.results(like)
        with self.region(f"{prefix}scf.if {condition}{suffix}", last=False):
            self.give(then())
        with self.region("} else"):
            self.give(otherwise())
        return results


def types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


def _float(number: float, element: str) -> str:
    """A literal that MLIR reads back exactly. It has only hexadecimal for infinities and NaN."""
    layout = ">d" if element == "f64" else ">f"
    try:
        bits = struct.pack(layout, number)
    except OverflowError:
        bits = struct.pack(layout, number * float("inf"))
    (rounded,) = struct.unpack(layout, bits)
    if not math.isfinite(rounded):
        return f"0x{bits.hex().upper()}"
    mantissa, _, exponent = repr(rounded).partition("e")
    return (mantissa if "." in mantissa else f"{mantissa}.0") + (exponent and f"e{exponent}")
