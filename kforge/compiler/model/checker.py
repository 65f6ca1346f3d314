"""Checks a model, and decides for each call whether it is a given kernel, a new one, or inlined.

A function that names a weight or state, or that reaches a given kernel, is part of the forward
pass and is inlined into it. Any other function of tensors is compiled once, for all sizes.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kforge.compiler import algebra, ir, values, walk
from kforge.compiler.interface import Interface
from kforge.compiler.model import calls, form
from kforge.compiler.model.globals import Globals
from kforge.compiler.model.outlining import Outliner, captured
from kforge.compiler.source import CompileError, Span
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.expressions import Frame
from kforge.compiler.tl.modules import Program, ranks
from kforge.compiler.values import Tensor, Value
from kforge.contract.signature import Signature
from kforge.errors import KforgeError

_METHODS = {
    "forward": "(tokens: Tensor<i32, [T]>, position: i64) -> Tensor<f32, [1, V]>",
    "greedy": "(logits: Tensor<f32, [1, V]>) -> Tensor<i32, [1]>",
    "probabilities": "(logits: Tensor<f32, [1, V]>, temperature: f32) -> Tensor<f32, [1, V]>",
}


class ModelChecker(Globals):
    def __init__(
        self,
        files: Mapping[str, Program],
        params: Mapping[str, int | float],
        path: str,
        contracts: Sequence[str],
    ) -> None:
        super().__init__(files[path], params, path)
        self._files = files
        ops = [json.loads(Path(contract).read_bytes()) for contract in contracts]
        self._ops = {op["name"]: Signature.parse(op["signature"], op["types"]) for op in ops}
        self._unused = set(self._ops)
        self._in_routine = False
        # For each function and choice of types: its entry point, and its dimensions by name.
        self._compiled: dict[tuple[Span, tuple[str, ...]], tuple[str, dict[ir.Var, str]]] = {}

    def model(self) -> form.Model:
        for function in self.functions("supported"):
            with self.nested([], per_element=False):
                self.inline(self.choose([function], [], function.name.span), Frame(), [])
        for definition, *_ in self.program.values():  # A limit holds though nothing uses it.
            match definition:
                case tl.Constant(name=name, value=tl.Call(function=tl.Name(text="context_length"))):
                    self.lookup(name)
        tokens = ir.Buffer("tokens", "i32", (ir.Var(self.names.fresh("T")),), writable=False)
        logits = self._method("forward", [tokens, ir.Var(self.names.fresh("position"))], "f32", 2)
        given = ir.Buffer("logits", "f32", (algebra.ONE, logits.shape[1]), writable=False)
        self._method("greedy", [given], "i32", 1)
        self._method(
            "probabilities", [given, ir.Var(self.names.fresh("temperature"), "f32")], "f32", 2
        )
        for name in sorted(self._unused):
            self.warnings.append(self._why_unused(name))
        return self.result

    def _why_unused(self, name: str) -> str:
        for function in self.functions(name):
            if other := calls.replaced_callee(function, self.program, self._files):
                return other.name.span.warning(
                    f"the kernel for `{name}` knows nothing of this `{other.name.text}`,"
                    f" so the body of `{name}` is used in its place"
                )
        return f"warning: {self.result.path}: no call uses the kernel for `{name}`"

    def _method(
        self, name: str, parameters: Sequence[ir.Buffer | ir.Var], dtype: str, rank: int
    ) -> ir.Part:
        expected = f"`fn {name}{_METHODS[name]}`"
        if not (candidates := self.functions(name)):
            raise KforgeError(f"a model needs {expected}", where=self.result.path)
        parameters = [
            replace(p, name=self.names.fresh(p.name)) if isinstance(p, ir.Buffer) else p
            for p in parameters
        ]
        arguments = [
            values.whole(p, self.names) if isinstance(p, ir.Buffer) else p for p in parameters
        ]
        span = candidates[0].name.span
        function = self.choose(candidates, arguments, span)
        frame = self.match(function, arguments, [p.type.span for p in function.parameters])
        body: list[ir.Stmt] = []
        with self.nested(body, per_element=False):
            match self.inline(function, frame, arguments):
                case (Tensor(shape) as result,) if (
                    result.dtype == dtype and len(shape) == rank and shape[0] == algebra.ONE
                ):
                    part = self._part(result, span)
                case _:
                    raise CompileError(span, f"expected {expected}")
        placed = self.with_checks_placed(body, parameters)
        host = Outliner(self.result, self.names, self.shared, name).run(placed)
        self.result.methods.append(form.Method(name, tuple(parameters), host, part))
        return part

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
        passed = [self._part(x, span) if isinstance(x, Tensor) else x for x in arguments]
        if is_given:
            entry, extra = f"kf_{function.name.text}", []
            self._unused.discard(function.name.text)
            roles = (p.role for p in self._ops[function.name.text].arguments)
            written = [role == "inout" for role in roles]
        else:
            entry, dims = self._routine(function, frame)
            kernel = self.result.routines[entry]
            scalars = kernel.parameters[len(arguments) + len(function.results) :]
            extra = [
                frame.scope[dims[x]] if x in dims else x for x in scalars if isinstance(x, ir.Var)
            ]
            stored = {store.buffer for store in walk.stores(kernel.body)}
            written = [p in stored for p in kernel.parameters[: len(arguments)]]

        buffers = [x.buffer if isinstance(x, Tensor) else None for x in arguments]
        for position, part in enumerate(passed):
            if written[position] and isinstance(part, ir.Part):
                if part.buffer is not buffers[position] or not part.buffer.writable:
                    what = "this is written, so it must be contiguous and not a weight"
                    raise CompileError(spans[position], what)
                if buffers.count(part.buffer) > 1 and not is_given:
                    return super().apply(function, arguments, spans, span)
        with self.entering(function, frame):
            results = [self._output(function, declared) for declared in function.results]
        outputs = [self._part(result, span) for result in results]
        scalar_extra = [x for x in extra if not isinstance(x, Tensor)]
        self.emit(span, ir.Invoke(entry, (*passed, *outputs, *scalar_extra), span))
        return tuple(result if result.shape else result.at(()) for result in results)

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
        buffer, element = tensor.buffer, tensor.element
        if buffer is None or not isinstance(element, ir.Load):
            return None
        position = algebra.flatten(element.indices, buffer.shape)
        position = walk.substitute(
            position,
            {
                x: algebra.ZERO
                for x, size in zip(tensor.axes, tensor.shape, strict=True)
                if size == algebra.ONE
            },
        )
        axes = [
            algebra.ZERO if size == algebra.ONE else x
            for x, size in zip(tensor.axes, tensor.shape, strict=True)
        ]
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

    def _routine(self, function: tl.Function, call: Frame) -> tuple[str, dict[ir.Var, str]]:
        key = function.name.span, tuple(call.types.values())
        if key in self._compiled:
            return self._compiled[key]
        names = [parameter.name.text for parameter in function.parameters]
        dims = {ir.Var(self.names.fresh(name)): name for name in call.scope if name not in names}
        frame = Frame(types=call.types, reassigned=call.reassigned)
        frame.scope.update({name: var for var, name in dims.items()})
        parameters: list[ir.Buffer | ir.Var] = []
        with self.entering(function, frame):
            for name, declared in function.parameters:
                if declared.shape is None:
                    value_type = ir.VALUE_TYPES[self.dtype(declared.dtype)]
                    frame.scope[name.text] = ir.Var(self.names.fresh(name.text), value_type)
            for name, declared in function.parameters:
                scalar = frame.scope.get(name.text)
                parameters.append(
                    scalar if isinstance(scalar, ir.Var) else self._buffer(name.text, declared)
                )
            results = tuple(self._buffer("result", declared) for declared in function.results)
        generic = [
            values.whole(p, self.names) if isinstance(p, ir.Buffer) else p for p in parameters
        ]
        entry = self.names.fresh(f"tl_{function.name.text}")
        interface = Interface(entry, "", tuple(parameters), results, (), self.names, {})
        self._in_routine, outer, self.shared = True, self.shared, {}
        kernel = self.finish(function, frame, generic, interface)
        self._in_routine, self.shared = False, outer
        scalars = [x for x in captured(kernel.body, kernel.parameters)[1] if x not in parameters]
        self.result.routines[entry] = replace(kernel, parameters=(*kernel.parameters, *scalars))
        self._compiled[key] = entry, dims
        return entry, dims

    def _buffer(self, name: str, declared: tl.Type) -> ir.Buffer:
        dtype = self.dtype(declared.dtype)
        shape = self.shape(declared.shape or ())
        return ir.Buffer(self.names.fresh(name), dtype, shape, writable=dtype != ir.ANY_FLOAT)


def _joins_matrices(function: tl.Function, arguments: Sequence[Value]) -> bool:
    """Whether it takes several matrices, and has no loop that inlining would move to the host.

    Inlined, it calls functions of one matrix, which need compiling for far fewer types.
    """
    matrices = [x for x in arguments if isinstance(x, Tensor) and x.dtype == ir.ANY_FLOAT]
    has_loop = any(isinstance(node, tl.For | tl.While) for node in calls.nodes(function.body))
    return len(matrices) > 1 and not has_loop
