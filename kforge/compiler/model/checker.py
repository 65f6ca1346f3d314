"""Checks a model, and decides for each call whether it is a given kernel, a new one, or inlined.

A function that names a weight or state, or that reaches a given kernel, is inlined into the
entry point that calls it. Any other function of tensors is compiled once, for all sizes.
"""

from __future__ import annotations

import json
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from kforge.compiler import algebra, ir, values, walk
from kforge.compiler.interface import Interface
from kforge.compiler.model import calls, form, rows
from kforge.compiler.model.globals import Globals
from kforge.compiler.model.outlining import Outliner, captured
from kforge.compiler.source import CompileError, Span
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.expressions import Frame
from kforge.compiler.tl.modules import Program, ranks
from kforge.compiler.tl.parser import Parser
from kforge.compiler.values import Tensor, Value
from kforge.contract.signature import Signature
from kforge.errors import KforgeError


class ModelChecker(Globals):
    def __init__(
        self,
        files: Mapping[str, Program],
        params: Mapping[str, int | float],
        path: str,
        contracts: Sequence[str],
    ) -> None:
        super().__init__(files[path], params, path)
        self._files, self._params = files, params
        ops = [json.loads(Path(contract).read_bytes()) for contract in contracts]
        self._ops = {op["name"]: Signature.parse(op["signature"], op["types"]) for op in ops}
        self._unused = set(self._ops)
        self._in_routine = False
        self._exported: list[str] = []
        # For each function and choice of types: its kernel, and its dimensions by name.
        self._compiled: dict[tuple[Span, tuple[str, ...]], tuple[ir.Kernel, dict[ir.Var, str]]] = {}
        self._entries: dict[tuple[str, tuple[ir.Buffer | ir.Var, ...]], str] = {}

    def model(self, entry_points: Sequence[str], parser: Parser) -> form.Model:
        """Each entry point is a function's name, or the signature that its caller requires.

        In a function's own signature, a size that names one of the model's constants has that
        value. A caller knows no such names, but its signatures share the sizes of their results.
        """
        self._exported = [wanted.partition("(")[0] for wanted in entry_points]
        for function in self.functions("supported"):
            with self.nested([], per_element=False):
                self.inline(self.choose([function], [], function.name.span), Frame(), [])
        for definition, *_ in self.program.values():  # A limit holds though nothing uses it.
            match definition:
                case tl.Constant(name=name, value=tl.Call(function=tl.Name(text="context_length"))):
                    self.lookup(name)
        sizes: dict[str, Value] = {}
        for wanted in entry_points:
            self._entry_point(wanted, self._signature(wanted, parser), sizes)
        for name in sorted(self._unused):
            self.warnings.append(self._why_unused(name))
        return self.result

    def builtin(self, node: tl.Call) -> Value:
        if node.function.text != "uses":
            return super().builtin(node)
        names = [x.text if isinstance(x, tl.String) else "" for x in node.arguments]
        if not (names and all(map(self.functions, names))):
            raise CompileError(node.span, 'expected `uses("name of a function", ...)`')
        used = (calls.uses(self._exported, name, self.program, self._files) for name in names)
        return ir.Const(int(all(used)), "bool")

    def _why_unused(self, name: str) -> str:
        for function in self.functions(name):
            if other := calls.replaced_callee(function, self.program, self._files):
                return other.name.span.warning(
                    f"the kernel for `{name}` knows nothing of this `{other.name.text}`,"
                    f" so the body of `{name}` is used in its place"
                )
        return f"warning: {self.result.path}: no call uses the kernel for `{name}`"

    def _signature(self, wanted: str, parser: Parser) -> tl.Function:
        if wanted.isidentifier():
            if len(found := self.functions(wanted)) == 1:
                return found[0]
            raise KforgeError(f"a model needs one `fn {wanted}`", where=self.result.path)
        (signature,) = parser.parse("<entry point>", f"fn {wanted} {{}}")
        if isinstance(signature, tl.Function) and self.functions(signature.name.text):
            return signature
        raise KforgeError(f"a model needs `fn {wanted}`", where=self.result.path)

    def _entry_point(self, wanted: str, signature: tl.Function, shared: dict[str, Value]) -> None:
        name, is_own = signature.name.text, wanted.isidentifier()
        sizes = {} if is_own else dict(shared)
        for size in (size for _, declared in signature.parameters for size in declared.shape or ()):
            if isinstance(size, tl.Name) and not (is_own and self.is_defined(size.text)):
                sizes[size.text] = sizes.get(size.text) or ir.Var(self.names.fresh(size.text))
        outside = Frame(ChainMap(sizes))
        with self.entering(signature, outside):
            parameters, arguments = self._parameters(signature, writable=False)

        span = self.functions(name)[0].name.span
        function = self.choose(self.functions(name), arguments, span)
        frame = self.match(function, arguments, [p.type.span for p in function.parameters])
        body: list[ir.Stmt] = []
        with self.nested(body, per_element=False):
            returned = self.inline(function, frame, arguments)
            results = tuple(map(self._result_part, returned, function.results))
        with self.entering(signature, outside):
            fitting = map(self._fits, results, signature.results)
            if len(results) != len(signature.results) or not all(fitting):
                raise CompileError(span, f"expected `fn {wanted}`")
        if not is_own:
            shared |= {key: size for key, size in sizes.items() if self.is_known_at_load(size)}
        placed = self.with_checks_placed(body, parameters)
        host = Outliner(self.result, self.names, self.shared, name).run(placed)
        self.result.entry_points.append(form.EntryPoint(name, parameters, host, results))

    def _result_part(self, result: Value, declared: tl.Type) -> ir.Part:
        """A scalar may come from a tensor's elements, so it too stays on the device."""
        if not isinstance(result, Tensor):
            cell = self.allocate("result", self.dtype(declared.dtype), (), declared.span)
            self.store(cell, result, declared.span)
            result = cell
        return self._part(result, declared.span)

    def _fits(self, part: ir.Part, declared: tl.Type) -> bool:
        shape = declared.shape or ()
        if part.buffer.dtype != declared.dtype.text or len(part.shape) != len(shape):
            return False
        for written, actual in zip(shape, part.shape, strict=True):
            if isinstance(written, tl.Name):
                self.frame.scope.setdefault(written.text, actual)
        return algebra.all_equal(part.shape, self.shape(shape))

    def apply(
        self, function: tl.Function, arguments: Sequence[Value], spans: Sequence[Span], span: Span
    ) -> tuple[Value, ...]:
        is_given = self._is_given(function)
        if (
            self._in_routine
            or self.per_element
            or not (is_given or self._is_routine(function, arguments))
        ):
            return super().apply(function, arguments, spans, span)
        arguments = [x if isinstance(x, Tensor) else self.freeze(x, "arg", span) for x in arguments]
        frame = self.match(function, arguments, spans)
        plain = [_unmarked(x) for x in arguments]
        passed = [self._part(x, span) if isinstance(x, Tensor) else x for x in plain]
        if is_given:
            entry, extra = f"kf_{function.name.text}", []
            self._unused.discard(function.name.text)
            roles = (p.role for p in self._ops[function.name.text].arguments)
            written = [role == "inout" for role in roles]
            if entry not in self.result.roles:
                self.result.roles[entry] = None if any(written) else self._roles(function, frame)
        else:
            kernel, dims = self._routine(function, frame)
            marked = [isinstance(x, Tensor) and values.is_marked(x.element) for x in arguments]
            entry = self._entry(kernel, tuple(compress(kernel.parameters, marked)))
            scalars = kernel.parameters[len(arguments) + len(function.results) :]
            extra = [
                frame.scope[dims[x]] if x in dims else x for x in scalars if isinstance(x, ir.Var)
            ]
            stored = {store.buffer for store in walk.stores(kernel.body)}
            written = [p in stored for p in kernel.parameters[: len(arguments)]]

        buffers = [x.buffer if isinstance(x, Tensor) else None for x in arguments]
        viewed = [x.buffer for x in plain if isinstance(x, Tensor)]
        for position, part in enumerate(passed):
            if written[position] and isinstance(part, ir.Part):
                if part.buffer is not buffers[position] or not part.buffer.writable:
                    what = "this is written, so it must be contiguous and not a weight"
                    raise CompileError(spans[position], what)
                if viewed.count(part.buffer) > 1 and not is_given:
                    return super().apply(function, arguments, spans, span)
        with self.entering(function, frame):
            results = [self._output(function, declared) for declared in function.results]
        outputs = [self._part(result, span) for result in results]
        scalar_extra = [x for x in extra if not isinstance(x, Tensor)]
        self.emit(span, ir.Invoke(entry, (*passed, *outputs, *scalar_extra), span))
        return tuple(result if result.shape else result.at(()) for result in results)

    def _roles(self, function: tl.Function, call: Frame) -> str | None:
        """Another checker reads the body that a kernel replaces, so the model gains nothing."""
        if ir.ANY_FLOAT not in call.types.values():
            return None
        other = ModelChecker(self._files, self._params, self.result.path, ())
        try:
            body, _ = other._routine(function, call)
        except CompileError:
            return None
        count = len(function.parameters) + len(function.results)
        roles = rows.roles(body, results=range(len(function.parameters), count))
        return roles and roles[:count]

    def _output(self, function: tl.Function, declared: tl.Type) -> Tensor:
        shape = self.shape(declared.shape or ())
        return self.allocate(function.name.text, self.dtype(declared.dtype), shape, declared.span)

    def assign_tensor(self, target: Tensor, stmt: tl.Assign, combine: str | None) -> None:
        """`x = f(...)` has the kernel write straight into `x`, if `f` does not read it."""
        if combine or not isinstance(stmt.value, tl.Call) or self._in_routine or self.block is None:
            super().assign_tensor(target, stmt, combine)
            return
        value = self.value(stmt.value)
        match self.block[-2:], self._contiguous(target):
            case [ir.Alloc(buffer), ir.Invoke() as call], ir.Part() as part if (
                isinstance(value, Tensor)
                and value.buffer is buffer
                and value.is_whole()
                and part.buffer.writable
                and part.buffer.dtype == buffer.dtype
                and algebra.all_equal(part.shape, buffer.shape)
                and not any(
                    isinstance(x, ir.Part) and x.buffer is part.buffer for x in call.arguments
                )
            ):
                arguments = (
                    part if isinstance(x, ir.Part) and x.buffer is buffer else x
                    for x in call.arguments
                )
                self.block[-2:] = [replace(call, arguments=tuple(arguments))]
            case _:
                self.store(target, self.beside_tensors([target, value], stmt.span)[1], stmt.span)

    def _part(self, tensor: Tensor, span: Span) -> ir.Part:
        """The tensor as a kernel takes it, which may need a copy."""
        if part := self._contiguous(tensor):
            return part
        dtype = "f32" if tensor.dtype == ir.ANY_FLOAT else tensor.dtype
        return self._part(self.copy(tensor, "copy", dtype, span), span)

    def _contiguous(self, tensor: Tensor) -> ir.Part | None:
        axes = [
            algebra.ZERO if size == algebra.ONE else x
            for x, size in zip(tensor.axes, tensor.shape, strict=True)
        ]
        buffer = tensor.buffer
        if buffer is None or not isinstance(element := tensor.at(axes), ir.Load):
            return None
        position = algebra.flatten(element.indices, buffer.shape)
        offset = algebra.sub(position, algebra.flatten(axes, tensor.shape))
        if walk.variables(offset) & set(tensor.axes):
            return None
        # A weight may be quantised, and then an element has no address.
        if buffer.dtype == ir.ANY_FLOAT and not tensor.is_whole():
            return None
        return ir.Part(buffer, offset, tensor.shape)

    def _is_given(self, function: tl.Function) -> bool:
        op = self._ops.get(function.name.text)
        return (
            op is not None
            and [rank is not None for rank in ranks(function)]
            == [p.is_tensor for p in op.arguments]
            and len(function.results) == len(op.outputs)
            and not calls.replaced_callee(function, self.program, self._files)
        )

    def _is_routine(self, function: tl.Function, arguments: Sequence[Value]) -> bool:
        return (
            any(isinstance(argument, Tensor) for argument in arguments)
            and all(result.shape is not None for result in function.results)
            and not self._reaches_model(function)
            and not _joins_matrices(function, arguments)
        )

    def _reaches_model(self, function: tl.Function) -> bool:
        return any(
            self._is_given(other) or calls.names_weights_or_state(other, self.program)
            for other in calls.reached(function, self.program)
        )

    def _routine(self, function: tl.Function, call: Frame) -> tuple[ir.Kernel, dict[ir.Var, str]]:
        key = function.name.span, tuple(call.types.values())
        if key in self._compiled:
            return self._compiled[key]
        names = [parameter.name.text for parameter in function.parameters]
        dims = {ir.Var(self.names.fresh(name)): name for name in call.scope if name not in names}
        frame = Frame(types=call.types, reassigned=call.reassigned)
        frame.scope.update({name: var for var, name in dims.items()})
        with self.entering(function, frame):
            parameters, generic = self._parameters(function, writable=True)
            results = tuple(self._buffer("result", declared) for declared in function.results)
        entry = self.names.fresh(f"tl_{function.name.text}")
        interface = Interface(entry, "", parameters, results, (), self.names, {})
        self._in_routine, outer, self.shared = True, self.shared, {}
        kernel = self.finish(function, frame, generic, interface)
        self._in_routine, self.shared = False, outer
        scalars = [x for x in captured(kernel.body, kernel.parameters)[1] if x not in parameters]
        self._compiled[key] = replace(kernel, parameters=(*kernel.parameters, *scalars)), dims
        return self._compiled[key]

    def _entry(self, kernel: ir.Kernel, marked: tuple[ir.Buffer | ir.Var, ...]) -> str:
        """The name in C of a routine, for calls that put `may_round` around these parameters."""

        def mark(expr: ir.Expr) -> ir.Expr:
            expr = walk.map_operands(expr, mark)
            is_marked = isinstance(expr, ir.Load) and expr.buffer in marked
            return values.may_round(expr) if is_marked else expr

        if (key := (kernel.name, marked)) not in self._entries:
            entry = self.names.fresh(f"{kernel.name}_rounding") if marked else kernel.name
            self.result.routines[entry] = replace(
                kernel, body=walk.map_expressions(kernel.body, mark)
            )
            self._entries[key] = entry
        return self._entries[key]

    def _parameters(
        self, function: tl.Function, *, writable: bool
    ) -> tuple[tuple[ir.Buffer | ir.Var, ...], list[Value]]:
        """What stands for any arguments: as a kernel takes them, and as values."""
        scalars = {
            name.text: ir.Var(
                self.names.fresh(name.text), ir.VALUE_TYPES[self.dtype(declared.dtype)]
            )
            for name, declared in function.parameters
            if declared.shape is None
        }
        self.frame.scope.update(scalars)
        parameters = tuple(
            scalars.get(name.text) or self._buffer(name.text, declared, writable)
            for name, declared in function.parameters
        )
        return parameters, [
            values.whole(p, self.names) if isinstance(p, ir.Buffer) else p for p in parameters
        ]

    def _buffer(self, name: str, declared: tl.Type, writable: bool = True) -> ir.Buffer:
        dtype = self.dtype(declared.dtype)
        shape = self.shape(declared.shape or ())
        return ir.Buffer(self.names.fresh(name), dtype, shape, writable and dtype != ir.ANY_FLOAT)


def _unmarked(value: Value) -> Value:
    if isinstance(value, Tensor):
        return replace(value, element=values.unmarked(value.element))
    return values.unmarked(value)


def _joins_matrices(function: tl.Function, arguments: Sequence[Value]) -> bool:
    """Whether it takes several matrices, and has no loop that inlining would move to the host.

    Inlined, it calls functions of one matrix, which need compiling for far fewer types.
    """
    matrices = [x for x in arguments if isinstance(x, Tensor) and x.dtype == ir.ANY_FLOAT]
    has_loop = any(isinstance(node, tl.For | tl.While) for node in tl.nodes(function.body))
    return len(matrices) > 1 and not has_loop
