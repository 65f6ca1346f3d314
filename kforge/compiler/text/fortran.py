"""Fortran 2008: one subroutine that C can call. Arrays count from 0, with their axes reversed."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kforge.compiler import algebra, walk
from kforge.compiler.algebra import ONE
from kforge.compiler.interface import Interface
from kforge.compiler.ir import (
    NARROW_FLOATS,
    QUANTIZED,
    VALUE_TYPES,
    Buffer,
    Const,
    Expr,
    Kernel,
    Load,
    Loop,
    Op,
    Store,
    Var,
    storage_type,
)
from kforge.compiler.python.arithmetic import FUNCTIONS
from kforge.compiler.text.printer import Printer
from kforge.compiler.text.syntax import (
    ATOM,
    CHOICE,
    INFIX,
    PRODUCT,
    RELATION,
    Code,
    digits,
    divides,
    glued,
    infix,
)
from kforge.contract.dtypes import DTYPES

_KINDS = {
    **{"f32": "c_float", "f64": "c_double", "i64": "c_int64_t", "i32": "c_int32_t"},
    **{"i16": "c_int16_t", "i8": "c_int8_t", "bool": "c_bool"},
}
_TYPES = {name: "{}({})".format(*dtype.fortran) for name, dtype in DTYPES.items()}
_INFIX = INFIX | {"ne": ("/=", RELATION)}
_OF_INTEGERS = {"div": "floor_div", "mod": "floor_mod", "and": "iand", "or": "ior", "xor": "ieor"}
_OWN = ("max", "min", "floor", "ceil", "round", "log2")
_INTRINSICS = """abs aint anint char huge iand ieor int ior ishft logical max merge min modulo real
shifta sign transfer iso_c_binding infinity"""
_INFINITY = "transfer(int(z'7f800000', i32), 1.0_f32)"


class Fortran(Printer):
    BRANCH = ("then", "else", "end if")
    COMMENT = "!"
    REPEAT = ("do while ({})", "end do")
    CONTINUED = " &"
    HELPERS = "helpers.f90.in"
    HAS_CONDITIONAL = False
    RESERVED = frozenset([*_INTRINSICS.split(), *FUNCTIONS, *_KINDS])

    def __init__(self, kernel: Kernel, interface: Interface, macros: Sequence[str]) -> None:
        self._locals: dict[str, str] = {}
        self._index_names: set[str] = set()
        # For each directive that is open, what each thread or lane needs for itself.
        self._private: list[list[str]] = []
        super().__init__(kernel, interface, ())
        # A reshaped array is read by position, where the divisions in its subscripts cancel.
        accesses: list[Load | Store] = [
            *walk.loads(*walk.expressions(kernel.body)),
            *walk.stores(kernel.body),
        ]
        self._flat = {x.buffer for x in accesses if divides(x.indices)}
        self._declared = dict(zip(kernel.parameters, interface.parameters, strict=True))
        self._flat |= {
            buffer
            for buffer, declared in self._declared.items()
            if isinstance(buffer, Buffer) and isinstance(declared, Buffer)
            if buffer.dtype in QUANTIZED or divides(declared.shape, also=("min", "max"))
        }

    def file(self) -> str:
        for condition in self.body():
            self.line(f"if ({condition}) return")
        helpers, statements, self.lines, self.depth = self.helpers(), self.lines, self.heading(), 0
        parameters = ", ".join(self.names[item] for item in self.kernel.parameters)
        self.line(f'subroutine {self.name}({parameters}) bind(c, name="{self.kernel.name}")')
        with self.indented():
            kinds = ", ".join(glued(f"{short} => {kind}") for short, kind in _KINDS.items())
            self.line(f"use, intrinsic :: iso_c_binding, only: {kinds}")
            self.line("implicit none")
            groups: dict[str, list[str]] = {}
            for kind, entity in (*self._parameters(), *((k, e) for e, k in self._locals.items())):
                groups.setdefault(kind, []).append(entity)
            for kind, entities in groups.items():
                self.line(f"{kind} :: {', '.join(entities)}")
            if any("infinity" in line for line in statements):
                self.line(f"real(f32), parameter :: infinity = {_INFINITY}")
        self.lines += ["", *statements]
        if helpers:
            self.lines += ["", "contains", *("\n" + textwrap.indent(x, "  ") for x in helpers)]
        return "\n".join([*self.lines, "end subroutine", ""])

    def _parameters(self) -> Iterator[tuple[str, str]]:
        for item in self.kernel.parameters:
            if isinstance(item, Var):
                dtype = self.interface.scalar_dtypes.get(item, "i64")
                yield f"{_TYPES[dtype]}, value", self.names[item]
        for item, declared in self._declared.items():
            if isinstance(item, Buffer) and isinstance(declared, Buffer):
                intent = "out" if declared in self.interface.results else "inout"
                kind = f"{_TYPES[item.dtype]}, intent({intent if item.writable else 'in'})"
                bounds = "0:*" if item in self._flat else self._bounds(declared.shape)
                yield kind, f"{self.names[item]}({bounds})"

    def _bounds(self, shape: Sequence[Expr]) -> str:
        lasts = (self.expression(algebra.sub(size, ONE)).text for size in reversed(shape or [ONE]))
        return ", ".join(f"0:{last}" for last in lasts)

    def key(self, name: str) -> str:
        return name.lower()

    def is_free(self, name: str) -> bool:
        return self.key(name) not in self._index_names and super().is_free(name)

    def is_free_index(self, name: str) -> bool:
        """All names are declared for the whole subroutine, so only indices can share one."""
        return name == name.lower() and super().is_free(name)

    def _local(self, name: str, kind: str, dimensions: str = "") -> None:
        self._locals[name + dimensions] = kind
        for names in self._private:
            names += [name] * (name not in names)

    def declare(self, name: str, dtype: str, value: str | None, is_constant: bool) -> None:
        self._local(name, "logical" if dtype == "bool" else _TYPES[dtype])
        if value:
            self.assign(name, value)

    def assign(self, target: str, value: str) -> None:
        self.line(f"{target} = {value}")

    def fail(self, problem: str) -> None:
        pieces = (problem[at : at + 60].replace("'", "''") for at in range(0, len(problem), 60))
        text = " // ".join(glued(f"'{piece}'") for piece in pieces)
        self.line(f"call fail({text} // char(0))")  # A constant, so it outlives the call.

    def allocate(self, buffer: Buffer) -> None:
        name = self.names[buffer]
        shape = (algebra.mul(*buffer.shape),) if buffer in self._flat else buffer.shape
        self._local(
            name, f"{_TYPES[buffer.dtype]}, allocatable", f"({', '.join(':' * (len(shape) or 1))})"
        )
        self.line(f"allocate({name}({self._bounds(shape)}))")

    def release(self, buffer: Buffer) -> None:
        self.line(f"deallocate({self.names[buffer]})")

    @contextmanager
    def counting(self, index: str, loop: Loop) -> Iterator[None]:
        self._locals[index] = _TYPES["i64"]  # OpenMP makes it private by itself.
        self._index_names.add(index)
        first, last = (self.expression(x).text for x in (loop.start, algebra.sub(loop.stop, ONE)))
        self.line(f"do {index} = {first}, {last}")
        with self.indented():
            yield
        self.line("end do")

    @contextmanager
    def directive(self, text: str, is_region: bool = False) -> Iterator[None]:
        words = text.split(" ")
        if "for" in words[:2]:
            words[words.index("for")] = "do"
        before, self.lines = self.lines, []
        self._private.append([])
        yield
        inside, self.lines = self.lines, before
        if (names := self._private.pop()) and words[0] != "do":
            words.append(f"private({', '.join(names)})")
        self.line(f"!$omp {' '.join(words)}", prefix="!$omp& ")
        self.lines += inside
        if is_region:
            self.line("!$omp end parallel")

    def element(self, buffer: Buffer, indices: Sequence[Expr]) -> str:
        if buffer in self._flat or not indices:
            indices = [algebra.flatten(indices, buffer.shape)]
        subscripts = (self.expression(algebra.simplify(index)).text for index in reversed(indices))
        return f"{self.names[buffer]}({', '.join(subscripts)})"

    def literal(self, const: Const) -> Code:
        if const.type == "bool":
            return Code(".true." if const.value else ".false.")
        if const.type == "int" and const.value == -(2**63):
            return Code("-huge(0_i64) - 1", CHOICE)
        if const.type == "int":
            text = str(abs(const.value)) + "_i64" * (abs(const.value) >= 2**31)
        elif (text := digits(const)) in ("inf", "nan"):
            text = "infinity" if text == "inf" else "transfer(int(z'7fc00000', i32), 1.0_f32)"
            text = text if const.type == "f32" else f"real({text}, f64)"
        else:
            text += f"_{const.type}"
        return Code(f"-{text}", CHOICE) if const.value < 0 else Code(text)

    def argument(self, expr: Expr) -> str:
        return _in_full(expr, self.expression(expr))

    def operation(self, op: Op, args: Sequence[Code]) -> Code:
        name, kind = op.name, op.args[-1].type
        if name == "neg":
            return Code(f"-{args[0].at(ATOM)}", CHOICE)
        if name in ("pow", "exp2"):
            base = args[0].at(ATOM) if name == "pow" else f"2.0_{kind}"
            return Code(f"{base}**{args[-1].at(ATOM)}", PRODUCT)
        if kind == "bool" and name != "select":
            if op.args[1] == Const(0, "bool") and name == "eq":
                return Code(f".not. {args[0].at(ATOM)}", CHOICE)
            return infix(".eqv." if name == "eq" else ".neqv.", RELATION, *args)._replace(
                level=CHOICE
            )
        if name in _INFIX and (name, kind) != ("div", "int"):
            return infix(*_INFIX[name], *args)
        texts = [_in_full(*pair) for pair in zip(op.args, args, strict=True)]
        if name == "select":
            return Code(f"merge({texts[1]}, {texts[2]}, {texts[0]})")
        if kind == "int":
            name = _OF_INTEGERS.get(name, name)
        elif name in _OWN or (name, kind) == ("exp", "f32"):
            name = f"{name}_{kind}"
        return Code(f"{name}({', '.join(texts)})")

    def convert(self, value: Code, source: str, dtype: str) -> Code:
        if source == dtype:
            return value
        if dtype in NARROW_FLOATS:
            return Code(f"to_{dtype}({value.text})")
        if dtype == "bool":
            return infix("/=", RELATION, value, Code("0"))
        family, kind = DTYPES[dtype].fortran
        if source == "bool":
            return Code(f"merge(1_{kind}, 0_{kind}, {value.text})")
        if DTYPES[dtype].is_unsigned:  # A float may be too large for the signed kind that holds it.
            value = self.convert(value, source, "i64")
        return Code(f"{'real' if family == 'real' else 'int'}({value.text}, {kind})")

    def widen(self, value: Code, dtype: str) -> Code:
        if dtype in NARROW_FLOATS:
            return Code(f"from_{dtype}({value.text})")
        if dtype == "bool":
            return Code(f"logical({value.text})")
        wide = self.convert(value, dtype, storage_type(VALUE_TYPES[dtype]))
        if DTYPES[dtype].is_unsigned:
            return Code(f"iand({wide.text}, {DTYPES[dtype].integers[-1]}_i64)")
        return wide


def _in_full(expr: Expr, code: Code) -> str:
    """A small integer literal has the default kind, which a function would not convert."""
    is_small = isinstance(expr, Const) and expr.type == "int" and abs(expr.value) < 2**31
    return code.text + "_i64" * is_small
