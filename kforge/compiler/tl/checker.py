"""Checks calls, by inlining them, and so whole kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kforge.compiler import algebra, checks, ir, values, walk
from kforge.compiler.facts import Facts
from kforge.compiler.interface import Interface
from kforge.compiler.source import CompileError, Span
from kforge.compiler.tl import hints
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.expressions import Frame
from kforge.compiler.tl.modules import Program, ranks
from kforge.compiler.tl.statements import Statements
from kforge.compiler.values import Tensor, Value, describe
from kforge.errors import KforgeError, did_you_mean

MAX_CALL_DEPTH = 32
MAX_CALLS = 1000


class Checker(Statements):
    def __init__(self, program: Program, params: Mapping[str, int | float]) -> None:
        super().__init__(program, params)
        self.warnings: list[str] = []
        self.shared: dict[str, Span] = {}
        self._active: list[tl.Definition] = []
        self._calls = 0

    def kernel(self, interface: Interface, sources: Sequence[str]) -> ir.Kernel:
        """The function named like the op, applied to the op's arguments."""
        candidates = self.functions(interface.name)
        if not candidates or candidates[0].name.span.path not in sources:
            path = sources[0]
            own = [name for name, found in self.program.items() if found[0].name.span.path == path]
            raise KforgeError(
                f"no function is named `{interface.name}`, like the op",
                where=path,
                fix=did_you_mean(interface.name, own),
            )
        span = candidates[0].name.span
        self.names = interface.names
        arguments = [
            values.whole(item, self.names) if isinstance(item, ir.Buffer) else item
            for item in interface.arguments
        ]
        try:
            function = self.choose(candidates, arguments, span)
            spans = [parameter.type.span for parameter in function.parameters]
            frame = self.match(function, arguments, spans)
            if len(function.results) != len(interface.results):
                raise CompileError(span, f"expected {len(interface.results)} results")
            with self.entering(function, frame):
                # A dimension may appear only among the results.
                for declared, output in zip(function.results, interface.results, strict=True):
                    for written, actual in zip(declared.shape or (), output.shape, strict=False):
                        self._solve(written, actual)
        except CompileError as error:
            error.note(f"the op's signature is {interface.signature}")
            raise
        return self.finish(function, frame, arguments, interface)

    def finish(
        self, function: tl.Function, frame: Frame, arguments: Sequence[Value], interface: Interface
    ) -> ir.Kernel:
        body: list[ir.Stmt] = []
        with self.nested(body, per_element=False):
            results = self.inline(function, frame, arguments)
            _check_all_written(tuple(body))
            for result, output, declared in zip(
                results, interface.results, function.results, strict=True
            ):
                self._deliver(result, output, body, declared.span)
        if interface.signature:  # A model's own functions are given the sizes that it has loaded.
            body[:] = checks.with_bounded_arrays(tuple(body), interface.dims)
        return ir.Kernel(
            interface.name,
            interface.parameters,
            self.with_checks_placed(body, interface.parameters),
            function.name.span,
            self.names,
            self.shared,
        )

    def with_checks_placed(
        self, body: Sequence[ir.Stmt], parameters: Sequence[ir.Buffer | ir.Var]
    ) -> ir.Block:
        sizes = (size for x in parameters if isinstance(x, ir.Buffer) for size in x.shape)
        return checks.place(tuple(body), Facts().given(*sizes), self.names)

    def _deliver(self, result: Value, output: ir.Buffer, body: list[ir.Stmt], span: Span) -> None:
        target = values.whole(output, self.names)
        if isinstance(result, Tensor):
            fits = result.dtype == output.dtype and algebra.all_equal(result.shape, output.shape)
        else:
            fits = not output.shape
        if not fits:
            what = f"the op's `{output.name}` is {describe(target)}, not {describe(result)}"
            raise CompileError(span, what)
        local = result.buffer if isinstance(result, Tensor) and result.is_whole() else None
        rest = tuple(s for s in body if not (isinstance(s, ir.Alloc) and s.buffer is local))
        if local and len(rest) < len(body):
            body[:] = walk.move(rest, local, output)
            if local.name in self.shared:
                self.shared[output.name] = self.shared.pop(local.name)
        else:
            self.store(target, result, span)

    def define_global(self, name: tl.Name, definition: tl.Definition) -> Value:
        if not isinstance(definition, tl.Constant):
            raise CompileError(name.span, f"only a model has weights and state, like `{name.text}`")
        with self.entering(definition, Frame()), self.nested(None, per_element=True):
            value = self.scalar(definition.value)
            if definition.type:
                return self.conform(value, definition.type, definition.value.span)
            return value

    def functions(self, name: str) -> list[tl.Function]:
        return [item for item in self.program.get(name, ()) if isinstance(item, tl.Function)]

    def call(self, node: tl.Call) -> tuple[Value, ...]:
        candidates = self.functions(node.function.text)
        if not candidates:
            return (self.builtin(node),)
        arguments = [self.value(argument) for argument in node.arguments]
        spans = [argument.span for argument in node.arguments]
        function = self.choose(candidates, arguments, node.span)
        if _maps_over(function, arguments):

            def one(*elements: ir.Expr) -> ir.Expr:
                (result,) = self.apply(function, elements, spans, node.span)
                assert not isinstance(result, Tensor)
                return result

            arguments = self.beside_tensors(arguments, node.span)
            with self.formula() as needed:
                mapped = values.elementwise(one, arguments, self.names, node.span)
            for check in needed:
                self.require(check, over=mapped)
            return (mapped,)
        return self.apply(function, arguments, spans, node.span)

    def apply(
        self, function: tl.Function, arguments: Sequence[Value], spans: Sequence[Span], span: Span
    ) -> tuple[Value, ...]:
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise CompileError(span, f"a kernel may make {MAX_CALLS} calls, once all are inlined")
        per_element = self.per_element and _is_formula(function)
        if not per_element:
            self.emit(span)
        with self.nested(self.block, per_element=per_element):
            arguments = [
                x if isinstance(x, Tensor) else self.freeze(x, "arg", span) for x in arguments
            ]
            frame = self.match(function, arguments, spans)
            try:
                return self.inline(function, frame, arguments)
            except CompileError as error:
                if len(self._active) < 4:
                    error.note(f"in the call of `{function.name.text}` at {span}")
                raise

    def builtin(self, node: tl.Call) -> Value:
        name, arguments = node.function.text, node.arguments
        if name == "reshape":
            if len(arguments) == 2 and isinstance(arguments[1], tl.Shape):
                tensor = self.value(arguments[0])
                if isinstance(tensor, Tensor):
                    shape = self.shape(arguments[1].sizes)
                    return values.reshape(tensor, shape, self.names, node.span)
            raise CompileError(node.span, "expected `reshape(tensor, [sizes])`")
        if name == ir.MAY_ROUND:
            return self._may_round(node)
        if name not in values.FUNCTIONS:
            fix = did_you_mean(name, [*self.program, *values.FUNCTIONS, "reshape", ir.MAY_ROUND])
            raise CompileError(node.function.span, f"no function is named `{name}`", fix=fix)
        if len(arguments) != values.FUNCTIONS[name]:
            what = f"`{name}` takes {values.FUNCTIONS[name]} arguments, not {len(arguments)}"
            raise CompileError(node.span, what)
        return self.operate(name, arguments, node.span)

    def _may_round(self, node: tl.Call) -> Value:
        """Of a tensor it is a view, so that it reaches the sums of a function that takes it."""
        value = self.value(node.arguments[0]) if len(node.arguments) == 1 else None
        if value is None or values.dtype_of(value) != "f32":
            raise CompileError(node.span, "`may_round` takes one f32, or one tensor of them")
        if not isinstance(value, Tensor):
            return values.may_round(value)
        if not value.is_view and not self.per_element:
            value = self.copy(value, "factor", "f32", node.span)
        return replace(value, element=values.may_round(value.element))

    def choose(
        self, candidates: Sequence[tl.Function], arguments: Sequence[Value], span: Span
    ) -> tl.Function:
        given = tuple(len(x.shape) if isinstance(x, Tensor) else None for x in arguments)
        fitting = [function for function in candidates if len(function.parameters) == len(given)]
        for function in fitting:
            if ranks(function) == given or len(fitting) == 1:
                return function
        raise CompileError(
            span,
            f"`{candidates[0].name.text}` does not take ({', '.join(map(describe, arguments))})",
            *(
                f"at {function.name.span} it takes"
                f" ({', '.join(_text(parameter.type) for parameter in function.parameters)})"
                for function in candidates
            ),
        )

    def match(
        self, function: tl.Function, arguments: Sequence[Value], spans: Sequence[Span]
    ) -> Frame:
        """Binds a function's dimensions and type variables, and checks its arguments by them."""
        frame = Frame(reassigned=tl.reassigned(function.body))
        given = list(zip(function.parameters, arguments, spans, strict=True))
        sizes: list[tuple[tl.Expr, ir.Expr]] = []
        for parameter, argument, _ in given:
            declared = parameter.type
            if declared.dtype.text not in ir.VALUE_TYPES:
                frame.types.setdefault(declared.dtype.text, values.dtype_of(argument))
            if isinstance(argument, Tensor):
                sizes += zip(declared.shape or (), argument.shape, strict=False)
            else:
                frame.scope[parameter.name.text] = argument
        with self.entering(function, frame):
            for written, actual in sorted(sizes, key=lambda pair: not isinstance(pair[0], tl.Name)):
                self._solve(written, actual)
            for parameter, argument, span in given:
                self._check_argument(function, parameter, argument, span)
        return frame

    def _solve(self, written: tl.Expr, actual: ir.Expr) -> None:
        """Binds the one unknown name in a dimension such as `D` or `H * Dh`."""
        unknown = {name.text for name in tl.names_in(written) if self._is_dimension(name.text)}
        if len(unknown) != 1:
            return
        name = unknown.pop()
        var = self.frame.scope[name] = ir.Var(self.names.fresh(f"{name}?"))
        size = self.scalar(written, "int")
        slope = algebra.stride(size, var)
        rest = algebra.sub(actual, walk.substitute(size, {var: algebra.ZERO}))
        solution = algebra.exact_quotient(rest, slope) if slope else None
        if solution is None:
            raise CompileError(
                written.span, f"cannot find a `{name}` that makes this {algebra.show(actual)}"
            )
        self.frame.scope[name] = solution

    def _is_dimension(self, name: str) -> bool:
        """In a parameter's shape, any name is the function's own, unless it is a `param`."""
        return name not in self.frame.scope and (name in self.program or name not in self.globals)

    def _check_argument(
        self, function: tl.Function, parameter: tl.Parameter, argument: Value, span: Span
    ) -> None:
        declared = parameter.type
        dtype = self.dtype(declared.dtype)
        expected = _text(declared)
        if declared.shape is None:
            if not isinstance(argument, Tensor):
                values.convert(argument, ir.VALUE_TYPES[dtype], span)
                return
        elif isinstance(argument, Tensor) and len(argument.shape) == len(declared.shape):
            shape = self.shape(declared.shape)
            if argument.dtype == dtype and algebra.all_equal(argument.shape, shape):
                return
            expected = f"Tensor<{dtype}, {algebra.show_shape(shape)}>"
        raise CompileError(
            span,
            f"`{parameter.name.text}` of `{function.name.text}` is {expected},"
            f" but is given {describe(argument)}",
        )

    def inline(
        self, function: tl.Function, frame: Frame, arguments: Sequence[Value]
    ) -> tuple[Value, ...]:
        with self.entering(function, frame):
            frame.hints = hints.read(function.hints, lambda node: self.scalar(node, "int"))
            frame.scope = frame.scope.new_child()
            for parameter, argument in zip(function.parameters, arguments, strict=True):
                if not isinstance(argument, Tensor):
                    argument = self.conform(argument, parameter.type, parameter.name.span)
                self.bind(parameter.name, argument)
            frame.scope = frame.scope.new_child()
            body, last = function.body, tl.Return(function.name.span, ())
            if body and isinstance(final := body[-1], tl.Return):
                body, last = body[:-1], final
            self.run(body)
            if len(last.values) != len(function.results):
                what = f"`{function.name.text}` must return {len(function.results)} value(s)"
                raise CompileError(last.span, what)
            results: list[Value] = []
            for node, declared in zip(last.values, function.results, strict=True):
                results.append(self._result(node, declared, [*arguments, *results]))
            self.warnings += frame.hints.unused()
            self.shared |= frame.hints.shared_buffers()
        return tuple(results)

    def _result(self, node: tl.Expr, declared: tl.Type, others: Sequence[Value]) -> Value:
        """A result shares no elements with the arguments or the other results."""
        value = self.value(node)
        outer, self.frame.scope = self.frame.scope, self.frame.scope.parents.parents
        value = self.conform(value, declared, node.span)
        self.frame.scope = outer
        if not isinstance(value, Tensor):
            return self.freeze(value, "result", node.span)
        if value.buffer is None or any(
            isinstance(other, Tensor) and other.buffer is value.buffer for other in others
        ):
            return self.copy(value, "result", value.dtype, node.span)
        return value

    @contextmanager
    def entering(self, definition: tl.Definition, frame: Frame) -> Iterator[None]:
        name = definition.name
        if any(definition is active for active in self._active):
            raise CompileError(name.span, f"`{name.text}` is defined in terms of itself")
        if len(self._active) == MAX_CALL_DEPTH:
            raise CompileError(name.span, f"calls are nested more than {MAX_CALL_DEPTH} deep")
        outer, self.frame = self.frame, frame
        self._active.append(definition)
        try:
            yield
        finally:
            self._active.pop()
            self.frame = outer


def _text(declared: tl.Type) -> str:
    span = declared.span
    return span.text[span.column - 1 : span.column - 1 + span.length]


def _is_formula(function: tl.Function) -> bool:
    """Whether the function only names values on the way to scalar results."""
    return all(result.shape is None for result in function.results) and all(
        isinstance(stmt, tl.Return)
        or (isinstance(stmt, tl.Declare) and (stmt.type is None or stmt.type.shape is None))
        for stmt in function.body
    )


def _maps_over(function: tl.Function, arguments: Sequence[Value]) -> bool:
    """Whether this applies a function of scalars to each element of tensors."""
    return (
        len(function.results) == 1
        and function.results[0].shape is None
        and all(rank is None for rank in ranks(function))
        and any(isinstance(argument, Tensor) for argument in arguments)
    )


def _check_all_written(body: ir.Block) -> None:
    written = {store.buffer for store in walk.stores(body)}
    for alloc in walk.allocations(body):
        if alloc.buffer not in written:
            raise CompileError(alloc.span, "this tensor is never given a value")
