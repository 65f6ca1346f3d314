"""Entry points: the C that holds a call to the op's contract and then picks a variant."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kforge.contract.backends import Backend
from kforge.contract.contract import Binding, Contract
from kforge.contract.dtypes import DTYPES
from kforge.contract.evaluation import EXTENT
from kforge.contract.expression import Expression
from kforge.contract.render import one_line, quoted
from kforge.contract.route import Route, Symbol
from kforge.contract.signature import Parameter


class _Tensor(NamedTuple):
    name: str
    role: str
    most: int  # elements
    declared: str  # the name of its KfDeclared
    declaration: str
    type: str
    types: str  # the last arguments of kfi_check_tensor
    binds: str  # the type variable that it gives a value, if any
    verified: list[tuple[int, Expression]]  # the axes that no dimension is read from
    description: str  # the last arguments of kfi_describe


@dataclass(frozen=True)
class Entry:
    """One op's entry point, in the pieces that the templates lay out."""

    contract: Contract
    kernels: Sequence[Route]
    backends: Sequence[Backend]

    # ---- The prototype

    @property
    def name(self) -> str:
        return self.contract.name

    @property
    def notes(self) -> list[str]:
        types = [f"{name} is {_either(choices)}" for name, choices in self.contract.types.items()]
        where = [f"where {condition.text}" for condition in self.contract.where]
        domains = [
            f"the caller sees to it that {domain}"
            for domain in self.contract.for_all(route.domain for route in self.kernels).domains
        ]
        return types + where + domains

    @property
    def names(self) -> list[str]:
        return [p.name for p in self.contract.signature.parameters]

    @property
    def parameters(self) -> list[str]:
        declared = (f"{_c_type(p)} {p.name}" for p in self.contract.signature.parameters)
        return ["KfContext* ctx", *declared]

    @property
    def unpacked(self) -> list[str]:
        return [
            f"args[{i}]" if p.is_tensor else f"*(const {_c_type(p)}*)args[{i}]"
            for i, p in enumerate(self.contract.signature.parameters)
        ]

    # ---- The checks

    @cached_property
    def tensors(self) -> list[_Tensor]:
        return [self._tensor(p) for p in self.contract.signature.tensors]

    @property
    def inputs(self) -> list[_Tensor]:
        return [tensor for tensor in self.tensors if tensor.role != "output"]

    @property
    def outputs(self) -> list[_Tensor]:
        return [tensor for tensor in self.tensors if tensor.role == "output"]

    def bound(self, binding: Binding) -> str:
        tensor = binding.tensor
        extent = f"kfi_extent({tensor.name}, &{self._declared(tensor)}, {binding.axis})"
        return self.c(binding.value, {EXTENT: extent})

    @property
    def derived(self) -> list[Expression]:
        """The sizes that arithmetic or a scalar could make negative."""
        read = {b.name for b in self.contract.bindings if b.value.text == EXTENT}
        return [size for size in self._sizes if size.text not in read]

    @property
    def positive(self) -> list[Expression]:
        """The sizes that the kernels were never checked with at zero."""
        may_be_zero = self.contract.may_be_zero
        return [size for size in self._sizes if may_be_zero.isdisjoint(size.names)]

    @property
    def where_sizes(self) -> list[Expression]:
        return [c for c in self.contract.where if not c.alignments()]

    @property
    def where_addresses(self) -> list[Expression]:
        return [c for c in self.contract.where if c.alignments()]

    @property
    def apart(self) -> list[tuple[_Tensor, _Tensor]]:
        pairs = itertools.combinations(self.tensors, 2)
        ordered = [(a, b) if b.role == "input" else (b, a) for a, b in pairs]
        return [(written, other) for written, other in ordered if written.role != "input"]

    # ---- The dispatch

    @property
    def packed(self) -> list[str]:
        parameters = self.contract.signature.parameters
        return [f"kfi_data({p.name})" if p.is_tensor else f"&{p.name}" for p in parameters]

    @property
    def dims(self) -> Sequence[str]:
        return self.contract.signature.dims

    @property
    def symbols(self) -> list[str]:
        return list(dict.fromkeys(s.symbol for route in self.kernels for s in route.symbols))

    @property
    def devices(self) -> str:
        return " and ".join(self._devices)

    @property
    def has_device(self) -> str:
        return " || ".join(map(self._is_on, self._devices))

    @property
    def declined(self) -> str:
        signature = self.contract.signature
        values = [*signature.dims, *signature.scalar_names("int"), *self.contract.types]
        return self.message("no kernel takes this call", values, ending=": %s")

    @property
    def _devices(self) -> list[str]:
        return list(dict.fromkeys(route.device for route in self.kernels))

    @cached_property
    def _sizes(self) -> list[Expression]:
        named = [Expression.parse(name) for name in self.dims]
        extents = [dim for p in self.contract.signature.tensors for dim in p.dims if dim.names]
        return list(dict.fromkeys(named + extents))

    def _is_on(self, device: str) -> str:
        return f"kf_device == {next(b.device_type for b in self.backends if b.device == device)}"

    def c(self, expression: Expression, spelling: Mapping[str, str] | None = None) -> str:
        signature = self.contract.signature
        return expression.c(
            spelling, signature.scalar_names("float"), signature.scalar_names("int")
        )

    def message(self, text: str, names: Sequence[str], ending: str = "") -> str:
        """The arguments of a printf that shows `text` and the values of `names`."""
        formats, values = [], []
        for name in names:
            if name in self.contract.types:
                formats.append(f"{name} = %s")
                values.append(f"kfi_types[{name}].name")
            elif name in self.contract.signature.scalar_names("float"):
                formats.append(f"{name} = %g")
                values.append(name)
            else:
                formats.append(f"{name} = %lld")
                values.append(f"(long long){name}")
        shown = f" ({', '.join(formats)})" if formats else ""
        return ", ".join([quoted(text.replace("%", "%%") + shown + ending), *values])

    def _declared(self, tensor: Parameter) -> str:
        return f"kf_{self.name}_takes_{tensor.name}"

    def _tensor(self, tensor: Parameter) -> _Tensor:
        tensors = self.contract.signature.tensors
        is_variable = tensor.dtype in self.contract.types
        binds = is_variable and tensor is next(p for p in tensors if p.dtype == tensor.dtype)
        code = tensor.dtype if is_variable else DTYPES[tensor.dtype].code
        types = f"KF_TYPE_SET({code}), NULL"
        if binds:
            choices = self.contract.choices(tensor)
            either = " | ".join(f"KF_TYPE_SET({dtype.code})" for dtype in choices)
            types = f"{either}, {quoted(_either(dtype.name for dtype in choices))}"
        read = [b.axis for b in self.contract.bindings if b.tensor is tensor]
        fields = [quoted(tensor.name), quoted(tensor.type_text), len(tensor.dims), tensor.folded]
        return _Tensor(
            name=tensor.name,
            role=tensor.role,
            most=self.contract.most_elements(tensor),
            declared=self._declared(tensor),
            declaration=", ".join(f if isinstance(f, str) else json.dumps(f) for f in fields),
            type=code,
            types=types,
            binds=tensor.dtype if binds else "",
            verified=[
                (axis, dim)
                for axis, dim in enumerate(tensor.dims)
                if not (axis in read and dim.text in self.dims)
            ],
            description=self._description(tensor),
        )

    def _description(self, output: Parameter) -> str:
        extents = ", ".join(map(self.c, output.dims)) or "0"
        folded = [p for p in self.contract.signature.arguments if p.folded and output.folded]
        like = next((p for p in folded if p.dims[0] == output.dims[0]), None)
        return f"(int64_t[]){{{extents}}}, " + (
            f"{like.name}, {len(like.dims)}" if like else "NULL, 0"
        )

    def test(self, route: Route, symbol: Symbol) -> str:
        """Whether a call is for this compile of the route."""
        types = [f"{name} == {DTYPES[dtype].code}" for name, dtype in symbol.types.items()]
        when = [f"({self.c(c)})" for c in self.contract.conditions(route.when) if c.text != "True"]
        return " && ".join([self._is_on(route.device), *types, *when])

    def comment(self, route: Route) -> str:
        return one_line(" ".join([route.kernel, *(f"{k}={v}" for k, v in route.params.items())]))


def _c_type(parameter: Parameter) -> str:
    if not parameter.is_tensor:
        return DTYPES[parameter.dtype].c
    return "const DLTensor*" if parameter.role == "input" else "DLTensor*"


def _either(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
