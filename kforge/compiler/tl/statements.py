"""Checks statements."""

from __future__ import annotations

from collections.abc import Sequence

from kforge.compiler import algebra, checks, ir, values, walk
from kforge.compiler.algebra import ZERO
from kforge.compiler.assignment import Assignment, lower
from kforge.compiler.source import CompileError, Span
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.expressions import OPERATORS, Expressions
from kforge.compiler.values import Tensor, Value, describe


class Statements(Expressions):
    def run(self, block: tl.Block) -> None:
        for stmt in block:
            match stmt:
                case tl.Declare():
                    self._declare(stmt)
                case tl.Unpack():
                    self._unpack(stmt)
                case tl.Define():
                    self._define(stmt)
                case tl.Assign():
                    self._assign(stmt)
                case tl.For():
                    self._for(stmt)
                case tl.While():
                    with self.formula() as needed:
                        condition = self.scalar(stmt.condition, "bool")
                    body = (*self._inner(stmt.body), *needed)
                    self.emit(stmt.span, *needed, ir.While(condition, body, stmt.span))
                case tl.If():
                    condition = self.scalar(stmt.condition, "bool")
                    branches = self._inner(stmt.then), self._inner(stmt.otherwise)
                    self.emit(stmt.span, ir.If(condition, *branches, stmt.span))
                case tl.Call():
                    if self.call(stmt):
                        raise CompileError(
                            stmt.span, f"the result of `{stmt.function.text}` is lost"
                        )
                case tl.Return():
                    raise CompileError(stmt.span, "`return` must be its function's last statement")

    def bind(self, name: tl.Name, value: Value) -> None:
        """Names a value. A tensor's name shares its elements; a scalar's keeps its value."""
        if name.text in self.frame.scope.maps[0]:
            raise CompileError(name.span, f"`{name.text}` is already defined")
        if isinstance(value, Tensor):
            if not value.is_view and not self.per_element:
                value = self.copy(value, name.text, value.dtype, name.span)
            self.frame.hints.buffers[name.text] = value.buffer
        elif name.text in self.frame.reassigned:
            var = ir.Var(self.names.fresh(name.text), value.type, mutable=True)
            self.emit(name.span, ir.Assign(var, value, name.span))
            value = var
        else:
            value = self.freeze(value, name.text, name.span)
        self.frame.scope[name.text] = value

    def allocate(self, name: str, dtype: str, shape: tuple[ir.Expr, ...], span: Span) -> Tensor:
        if dtype in ir.READ_ONLY_TYPES:
            raise CompileError(span, f"{dtype} can be read but not made", fix="use f32")
        with self.nested(self.block, per_element=False):
            shape = tuple(self.freeze(size, "size", span) for size in shape)
        capacity = tuple(self.capacities.get(size, size) for size in shape)
        buffer = ir.Buffer(self.names.fresh(name), dtype, shape, capacity=capacity)
        self.emit(span, ir.Alloc(buffer, span))
        return values.whole(buffer, self.names)

    def copy(self, tensor: Tensor, name: str, dtype: str, span: Span) -> Tensor:
        result = self.allocate(name, dtype, tensor.shape, span)
        self.store(result, tensor, span)
        return result

    def store(
        self,
        target: Tensor,
        value: Value,
        span: Span,
        combine: str | None = None,
        loops: tuple[ir.Loop, ...] = (),
        prelude: Sequence[ir.Stmt] = (),
    ) -> None:
        """Stores to all of `target`, for each point of `loops`."""
        inner = tuple(ir.Loop(ir.Var(self.names.fresh("i")), ZERO, size) for size in target.shape)
        indices = [loop.index for loop in inner]
        place = target.at(indices)
        if not target.is_view or not isinstance(place, ir.Load):
            raise CompileError(span, "this is a computed value, and cannot be assigned to")
        element = values.broadcast(value, target.shape, indices, span)
        early = [x for x in prelude if isinstance(x, ir.Require)]
        # With nothing else, checks that do not read the target are better off outside the loops.
        if len(early) == len(prelude) and place.buffer not in walk.reads(*walk.expressions(early)):
            self.emit(span, *(checks.throughout(loops, check) for check in early))
            prelude = ()
        assignment = Assignment(loops, tuple(prelude), inner, place, element, combine, span)
        self.emit(span, *lower(assignment, self.names))

    def conform(self, value: Value, declared: tl.Type, span: Span) -> Value:
        """Checks a value against a type, converting a scalar."""
        dtype = self.dtype(declared.dtype)
        if declared.shape is None:
            if isinstance(value, Tensor):
                raise CompileError(span, f"expected {dtype}, found {describe(value)}")
            return values.convert(value, ir.VALUE_TYPES[dtype], span)
        shape = self.shape(declared.shape)
        if isinstance(value, Tensor) and algebra.all_equal(value.shape, shape):
            if value.dtype == dtype:
                return value
            if not value.is_view:
                return self.copy(value, "converted", dtype, span)
        expected = f"Tensor<{dtype}, {algebra.show_shape(shape)}>"
        raise CompileError(span, f"expected {expected}, found {describe(value)}")

    def _inner(self, block: tl.Block, index: tuple[str, ir.Var] | None = None) -> ir.Block:
        body: list[ir.Stmt] = []
        with self.guarded(), self.nested(body, per_element=False):
            if index:
                self.frame.scope[index[0]] = index[1]
            self.run(block)
        return tuple(body)

    def _for(self, stmt: tl.For) -> None:
        index = ir.Var(self.names.fresh(stmt.name.text))
        loop = ir.Loop(index, self.size(stmt.start), self.size(stmt.stop))
        if self.frame.hints.parallel:
            (loop,) = self.frame.hints.attach([loop], [stmt.name.text])
        body = self._inner(stmt.body, (stmt.name.text, index))
        self.emit(stmt.span, ir.For(loop, body, stmt.span))

    def _declare(self, stmt: tl.Declare) -> None:
        value = None if stmt.value is None else self.value(stmt.value)
        declared = stmt.type
        if declared is None:
            if value is None:
                raise CompileError(stmt.span, f"`{stmt.name.text}` needs a type or a value")
        elif declared.shape is not None:
            dtype, shape = self.dtype(declared.dtype), self.shape(declared.shape)
            tensor = self.allocate(stmt.name.text, dtype, shape, stmt.span)
            if value is not None:
                self.store(tensor, value, stmt.span)
            value = tensor
        elif value is None:
            value = ir.Const(0, ir.VALUE_TYPES[self.dtype(declared.dtype)])
        else:
            value = self.conform(value, declared, (stmt.value or stmt).span)
        self.bind(stmt.name, value)

    def _unpack(self, stmt: tl.Unpack) -> None:
        node = stmt.value
        results = self.call(node) if isinstance(node, tl.Call) else (self.value(node),)
        if len(results) != len(stmt.names):
            raise CompileError(stmt.span, f"{len(stmt.names)} names for {len(results)} values")
        for name, result in zip(stmt.names, results, strict=True):
            self.bind(name, result)

    def _define(self, stmt: tl.Define) -> None:
        binders = []
        for item in stmt.subscripts:
            if not isinstance(item, tl.Name | tl.Binder):
                raise CompileError(item.span, "expected a new index, such as `i` or `i in 0..N`")
            binders.append(
                item if isinstance(item, tl.Binder) else tl.Binder(item.span, item, None)
            )
        prelude: list[ir.Stmt] = []
        with self.nested(prelude, per_element=True):
            opened = [self.open_index(binder) for binder in binders]
            value = self.value(stmt.value)
            loops = self.close_indices(opened, binders)
        loops = self.frame.hints.attach(loops, [binder.name.text for binder in binders])
        if any(loop.start != ZERO for loop in loops):
            raise CompileError(stmt.span, "the indices of a new tensor start at 0")
        shape = (
            *(loop.stop for loop in loops),
            *(value.shape if isinstance(value, Tensor) else ()),
        )
        if walk.variables(*shape) & {*(loop.index for loop in loops), *walk.assigned(prelude)}:
            raise CompileError(stmt.span, "the shape of a new tensor cannot depend on its indices")
        dtype = values.dtype_of(value.element if isinstance(value, Tensor) else value)
        tensor = self.allocate(stmt.name.text, dtype, shape, stmt.span)
        rest = tensor.axes[len(loops) :]
        place = tensor.at([*(loop.index for loop in loops), *rest])
        target = Tensor(shape[len(loops) :], rest, place, is_view=True)
        self.store(target, value, stmt.span, None, loops, prelude)
        self.bind(stmt.name, tensor)

    def _assign(self, stmt: tl.Assign) -> None:
        combine = OPERATORS.get(stmt.symbol[:-1])
        if isinstance(stmt.target, tl.Index):
            self._assign_elements(stmt, stmt.target, combine)
            return
        target = self.lookup(stmt.target)
        if isinstance(target, Tensor):
            self.assign_tensor(target, stmt, combine)
        elif isinstance(target, ir.Var) and target.mutable:
            value = self.scalar(stmt.value)
            if combine:
                value = values.apply(combine, (target, value), stmt.span)
            value = values.convert(value, target.type, stmt.value.span)
            self.emit(stmt.span, ir.Assign(target, value, stmt.span, declares=False))
        else:
            raise CompileError(stmt.target.span, f"`{stmt.target.text}` is not a variable")

    def assign_tensor(self, target: Tensor, stmt: tl.Assign, combine: str | None) -> None:
        value = self.value(stmt.value)
        if target.shape:
            value = self.beside_tensors([target, value], stmt.span)[1]
        self.store(target, value, stmt.span, combine)

    def _assign_elements(self, stmt: tl.Assign, left: tl.Index, combine: str | None) -> None:
        binders, plain = self._free_indices(left)
        if not binders:
            self.assign_tensor(self.view(plain), stmt, combine)
            return
        prelude: list[ir.Stmt] = []
        with self.nested(prelude, per_element=True):
            opened = [self.open_index(binder) for binder in binders]
            target, value = self.view(plain), self.value(stmt.value)
            loops = self.close_indices(opened, binders)
        loops = self.frame.hints.attach(loops, [binder.name.text for binder in binders])
        self.store(target, value, stmt.span, combine, loops, prelude)

    def _free_indices(self, left: tl.Index) -> tuple[list[tl.Binder], tl.Index]:
        """The indices that the left side introduces, and that side without their ranges."""
        binders: dict[str, tl.Binder] = {}
        base = left.base
        if isinstance(base, tl.Index):
            found, base = self._free_indices(base)
            binders = {binder.name.text: binder for binder in found}
        for item in left.subscripts:
            if isinstance(item, tl.Binder):
                binders[item.name.text] = item
            for name in tl.names_in(item):
                if not self.is_defined(name.text):
                    binders.setdefault(name.text, tl.Binder(name.span, name, None))
        subscripts = (
            item.name if isinstance(item, tl.Binder) else item for item in left.subscripts
        )
        return list(binders.values()), tl.Index(left.span, base, tuple(subscripts))
