"""Entry points: the C that holds a call to the op's contract and then picks a variant."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kforge.contract.backends import Backend
from kforge.contract.contract import Binding, Contract
from kforge.contract.dtypes import DTYPES, reads_bytes_as_blocks
from kforge.contract.evaluation import EXTENT
from kforge.contract.expression import Expression
from kforge.contract.render import one_line, quoted
from kforge.contract.route import Route, Symbol
from kforge.contract.signature import Parameter


@dataclass(frozen=True)
class Entry:
    """One op's entry point, in the pieces that the templates lay out."""

    contract: Contract
    kernels: Sequence[Route]
    backends: Sequence[Backend]
    backward: str = ""  # the op that gives its gradients, if the library has that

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
        optional = [f"{name} may be NULL" for name in self.contract.signature.optional]
        strided = [f"{p.name} may be strided" for p in self.strided]
        return types + optional + strided + where + domains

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

    def for_hosts(self, p: Parameter) -> list[str]:
        """The fields of a KfParameter."""
        choices = self.contract.choices(p)
        flags = (p.is_tensor, p.optional, reads_bytes_as_blocks(choices), p.default is not None)
        dtype, usual = choices[0], 0 if p.default is None else p.default
        value = (
            f"{dtype.name} = {usual!r}" if isinstance(usual, float) else f"bits = {usual % 2**64}u"
        )
        return [
            quoted(p.name),
            f"KF_{p.role.upper()}",
            *(str(flag).lower() for flag in flags),
            "{{{}, {}, 1}}".format(*dtype.dlpack),
            f"{{.{value}}}",
        ]

    # ---- The checks

    @property
    def inputs(self) -> list[Parameter]:
        return [p for p in self.tensors if p.role != "output"]

    @property
    def tensors(self) -> list[Parameter]:
        """The optional ones last, as the others give the types and the device."""
        return sorted(self.contract.signature.tensors, key=lambda p: p.optional)

    @cached_property
    def strided(self) -> list[Parameter]:
        """Those that some kernel takes so."""
        names = {name for route in self.kernels for name in route.strided}
        return self.contract.signature.strided(names)

    def if_given(self, *tensors: Parameter) -> str:
        """What goes before a statement about these tensors."""
        optional = " && ".join(p.name for p in tensors if p.optional)
        return optional and f"if ({optional}) "

    def declared(self, tensor: Parameter) -> str:
        """The name of its KfDeclared."""
        return f"kf_{self.name}_takes_{tensor.name}"

    def type_of(self, tensor: Parameter) -> str:
        return DTYPES[tensor.dtype].code if tensor.dtype in DTYPES else tensor.dtype

    def binds(self, tensor: Parameter) -> bool:
        """Whether it is the first to have its type variable."""
        alike = (p for p in self._in_checking_order if p.dtype == tensor.dtype)
        return tensor.dtype in self.contract.types and tensor is next(alike, None)

    def allowed(self, tensor: Parameter) -> str:
        """The last arguments of kfi_check_tensor."""
        if not self.binds(tensor):
            return f"KF_TYPE_SET({self.type_of(tensor)}), NULL"
        choices = self.contract.choices(tensor)
        either = " | ".join(f"KF_TYPE_SET({dtype.code})" for dtype in choices)
        return f"{either}, {quoted(_either(dtype.name for dtype in choices))}"

    def verified(self, tensor: Parameter) -> list[tuple[int, Expression]]:
        """Its axes, but for those that a dimension is simply read from."""
        read = [b.axis for b in self.contract.bindings if b.tensor is tensor]
        return [
            (i, d) for i, d in enumerate(tensor.dims) if not (i in read and d.text in self.dims)
        ]

    def description(self, output: Parameter) -> str:
        """The last arguments of kfi_describe."""
        extents = ", ".join(map(self.c, output.dims)) or "0"
        like = self.contract.signature.folded_like(output)
        leading = f"{like.name}, {len(like.dims)}" if like else "NULL, 0"
        return f"(int64_t[]){{{extents}}}, {leading}"

    def bound(self, binding: Binding) -> str:
        tensor = binding.tensor
        extent = f"kfi_extent({tensor.name}, &{self.declared(tensor)}, {binding.axis})"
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
    def contiguous(self) -> list[Parameter]:
        return [p for p in self.contract.signature.tensors if p not in self.strided]

    @property
    def interleaved(self) -> list[tuple[Parameter, Parameter]]:
        """The pairs that may lie in each other's gaps. The first of each is written."""
        every = itertools.combinations(self.contract.signature.tensors, 2)
        pairs = [(a, b) for a, b in every if a in self.strided or b in self.strided]
        ordered = [(a, b) if b.role == "input" else (b, a) for a, b in pairs]
        return [(written, other) for written, other in ordered if written.role != "input"]

    # ---- The dispatch

    @property
    def packed(self) -> list[str]:
        return [
            f"kfi_data{'_if_given' * p.optional}({p.name})" if p.is_tensor else f"&{p.name}"
            for p in self.contract.signature.parameters
        ]

    @property
    def dims(self) -> Sequence[str]:
        return self.contract.signature.dims

    @property
    def symbols(self) -> list[str]:
        return list(dict.fromkeys(s.symbol for route in self.kernels for s in route.symbols))

    @property
    def has_device(self) -> str:
        return " || ".join(map(self._is_on, self.devices))

    @property
    def declined(self) -> str:
        signature = self.contract.signature
        values = [*signature.dims, *signature.scalar_names("int"), *self.contract.types]
        values += signature.optional
        return self.message("no kernel takes this call", values, ending=": %s")

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(route.device for route in self.kernels))

    @property
    def _in_checking_order(self) -> list[Parameter]:
        return self.inputs if self.contract.infers_outputs else self.tensors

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
            {**signature.c_spelling, **(spelling or {})},
            signature.scalar_names("float"),
            signature.scalar_names("int"),
        )

    def message(self, text: str, names: Sequence[str], ending: str = "") -> str:
        """The arguments of a printf that shows `text` and the values of `names`."""
        formats, values = [], []
        for name in names:
            if name in self.contract.types:
                formats.append(f"{name} = %s")
                values.append(f"kfi_types[{name}].name")
            elif name in self.contract.signature.optional:
                formats.append(f"{name} is %s")
                values.append(f'{name} ? "given" : "None"')
            elif name in self.contract.signature.scalar_names("float"):
                formats.append(f"{name} = %g")
                values.append(name)
            elif name in self.contract.signature.c_spelling:
                formats.append(f"{name} = %llu")
                values.append(f"(unsigned long long){name}")
            else:
                formats.append(f"{name} = %lld")
                values.append(f"(long long){name}")
        shown = f" ({', '.join(formats)})" if formats else ""
        return ", ".join([quoted(text.replace("%", "%%") + shown + ending), *values])

    def test(self, route: Route, symbol: Symbol) -> str:
        """Whether a call is for this compile of the route."""
        types = [f"{name} == {DTYPES[dtype].code}" for name, dtype in symbol.types.items()]
        when = [f"({self.c(c)})" for c in self.contract.conditions(route.when) if c.text != "True"]
        contiguous = [
            f'kfi_needs_contiguous(&kf, {p.name}, "it needs a contiguous {p.name}")'
            for p in self.strided
            if p.name not in route.strided
        ]
        return " && ".join([self._is_on(route.device), *types, *when, *contiguous])

    def comment(self, route: Route) -> str:
        return one_line(" ".join([route.kernel, *(f"{k}={v}" for k, v in route.params.items())]))


def _c_type(parameter: Parameter) -> str:
    if not parameter.is_tensor:
        return DTYPES[parameter.dtype].c
    return "const DLTensor*" if parameter.role == "input" else "DLTensor*"


def _either(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
