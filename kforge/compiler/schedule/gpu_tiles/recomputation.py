"""Removes temporaries around contractions, by computing their elements as tiles are filled.

A cheap formula moves into the factor that reads it. And where a contraction's rows go through
reductions into a second one, as attention's scores do, each of those computes them again. All
must do so on tiles, which sum in one order: a score that exceeded its row's maximum could overflow.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

from kforge.compiler import algebra, ir, values, walk
from kforge.compiler.ir import Alloc, Block, Buffer, Expr, Load, Nest, Op, Stmt, Store, Var
from kforge.compiler.schedule.contractions import steps
from kforge.compiler.schedule.gpu_tiles import forms
from kforge.compiler.schedule.gpu_tiles.distribution import distributed

_MAX_REACH = 24  # statements
_MAX_PARTS = 600
# A factor's formula runs once for each tile of the other side.
_CHEAP = ("add", "sub", "mul", "neg", "abs", "min", "max", "select")
_MAX_CHEAP_STEPS = 6
# So do the scores, for each tile of the second product's columns.
_MAX_COLUMNS = 128
_MAX_FIRST_DEPTH = 256

IsTiled = Callable[[forms.Form], bool]


@dataclass(frozen=True)
class _Definition:
    """Every element of `buffer` is `value`, with `axes` as its subscripts."""

    buffer: Buffer
    axes: tuple[Var, ...]
    value: Expr

    @staticmethod
    def of(stmt: Stmt) -> _Definition | None:
        if not isinstance(stmt, Nest) or not stmt.body or not walk.is_straight(stmt.body):
            return None
        *lets, store = stmt.body
        if not isinstance(store, Store) or walk.stores(lets):
            return None
        sizes: dict[Expr, Expr] = {
            x.index: x.stop for x in stmt.loops if x.start == algebra.ZERO and not x.hint
        }
        axes = tuple(x for x in dict.fromkeys(store.indices) if isinstance(x, Var) and x in sizes)
        if len(axes) != len(stmt.loops) or axes != store.indices:
            return None
        if not algebra.all_equal([sizes[x] for x in axes], store.buffer.shape):
            return None
        value = store.value
        for let in reversed(lets):
            if not isinstance(let, ir.Assign) or let.var.mutable:
                return None
            value = walk.substitute(value, {let.var: let.value})
        if store.buffer in walk.reads(value):
            return None
        return _Definition(store.buffer, axes, values.cast(value, store.buffer.dtype, store.span))

    def put_in(self, stmt: Stmt) -> Stmt:
        def read(indices: tuple[Expr, ...]) -> Expr:
            return walk.substitute(self.value, dict(zip(self.axes, indices, strict=True)))

        rewrite = partial(walk.replace_loads, buffer=self.buffer, read=read)
        return walk.map_expressions((stmt,), rewrite)[0]


def with_prologues(block: Block, keep: Collection[str]) -> Block:
    nests = tuple(x for x in block if isinstance(x, Nest) and forms.form_of(x))
    read = walk.accesses_by_buffer(nests)
    for alloc in (x for x in block if isinstance(x, Alloc) and x.buffer in read):
        users = [at for at, stmt in enumerate(block) if walk.accesses((stmt,), alloc.buffer)]
        if (
            alloc.buffer.name in keep
            or len(users) != 2
            or not isinstance(user := block[users[1]], Nest)
        ):
            continue
        known = _Definition.of(block[users[0]])
        if not known or known.buffer is not alloc.buffer or not _is_cheap(known.value):
            continue
        changed = walk.changed(block[users[0] + 1 : users[1] + 1])
        fused = known.put_in(user)
        assert isinstance(fused, Nest)
        if changed.isdisjoint({known.buffer, *walk.reads(known.value)}) and forms.form_of(fused):
            gone = alloc, block[users[0]]
            block = tuple(fused if x is user else x for x in block if all(x is not y for y in gone))
    return block


def _is_cheap(value: Expr) -> bool:
    parts = [x for x in walk.parts(value) if x.type in ("f32", "f64")]
    work = [x for x in parts if isinstance(x, Op | Load)]
    return (
        not walk.reductions(value)
        and len(work) <= _MAX_CHEAP_STEPS
        and all(isinstance(x, Load) or x.name in _CHEAP for x in work)
    )


def without_scores(block: Block, at: int, kernel: ir.Kernel, is_tiled: IsTiled) -> Block | None:
    """The block, if a chain starts at `at`, with a choice between storing its scores and not."""
    chain = _Chain({x.buffer for x in block if isinstance(x, Alloc)}, kernel, is_tiled)
    for end, stmt in enumerate(block[at : at + _MAX_REACH], at + 1):
        if not chain.take(stmt) or not chain.known:
            return None
        after = block[end:]
        if chain.is_complete and chain.known.keys().isdisjoint(walk.accesses_by_buffer(after)):
            break
    else:
        return None
    before, stored = block[:at], block[at:end]
    if not chain.known.keys().isdisjoint(walk.accesses_by_buffer(before)):
        return None
    # What outlives the choice is declared before it, and the scores only where they are stored.
    scores = [x for x in before if isinstance(x, Alloc) and x.buffer in chain.known]
    declared = [x for x in stored if _declares(x) and not _is_in(x, chain.known)]
    if not all(walk.is_fixed(x) for x in walk.expressions((*scores, *declared))):
        return None
    if any(isinstance(x, ir.Assign) and x.var.mutable for x in declared):
        return None
    again = tuple(x for x in chain.result if x not in declared and not _is_in(x, chain.known))
    stored = (*scores, *(x for x in stored if x not in declared))
    tests = dict.fromkeys(chain.tests)
    choice = (ir.If(algebra.all_of(tests), again, stored, block[at].span),) if tests else again
    return (*(x for x in before if x not in scores), *declared, *choice, *after)


def _declares(stmt: Stmt) -> bool:
    """Or checks the size of what is declared next."""
    return isinstance(stmt, Alloc | ir.Assign | ir.Require)


def _is_in(stmt: Stmt, buffers: Collection[Buffer]) -> bool:
    return isinstance(stmt, Alloc) and stmt.buffer in buffers


class _Chain:
    """Statements from a contraction on, with each temporary that has its shape as a formula."""

    def __init__(self, temporaries: set[Buffer], kernel: ir.Kernel, is_tiled: IsTiled) -> None:
        self._temporaries, self._names, self._keep = temporaries, kernel.names, kernel.shared
        self._is_tiled = is_tiled
        self.known: dict[Buffer, _Definition] = {}
        self.result: list[Stmt] = []
        self.tests: list[Expr] = []
        self._has_reduction = self.is_complete = False

    def take(self, stmt: Stmt) -> bool:
        pieces: Block | None = (stmt,)
        if isinstance(stmt, Nest) and (not self.known or self._uses(stmt)):
            pieces = distributed(stmt, self._names)
        return pieces is not None and all(map(self._take_piece, pieces))

    def _uses(self, stmt: Stmt) -> bool:
        return not self.known.keys().isdisjoint(walk.accesses_by_buffer((stmt,)))

    def _take_piece(self, piece: Stmt) -> bool:
        if isinstance(piece, Alloc):
            self._temporaries.add(piece.buffer)
        sources = walk.reads(*(each.value for each in self.known.values()))
        written = walk.changed((piece,))
        if written & sources:
            return False
        if not isinstance(piece, Nest):
            self.result.append(piece)
            return not self._uses(piece)
        if not self._uses(piece):
            if self.known or not self._start(piece):
                self.result.append(piece)
            return True
        is_elementwise = not walk.reductions(*walk.expressions(piece.body))
        for known in self.known.values():
            piece = known.put_in(piece)
        assert isinstance(piece, Nest)
        if sum(1 for _ in walk.parts(*walk.expressions(piece.body))) > _MAX_PARTS:
            return False
        if is_elementwise:
            return self._define(piece)
        return written.isdisjoint(self.known) and all(map(self._consume, self._hoisted(piece)))

    def _start(self, nest: Nest) -> bool:
        form = forms.form_of(nest)
        return bool(form and not form.fold and not form.inner and self._define(nest))

    def _define(self, nest: Nest) -> bool:
        known = _Definition.of(nest)
        if not known or known.buffer not in self._temporaries or known.buffer.name in self._keep:
            return False
        self.known[known.buffer] = known
        return True

    def _hoisted(self, nest: Nest) -> Iterator[Stmt]:
        """A reduction that only some of the loops move gets a nest of its own."""
        for total in walk.totals(nest.body):
            loops = tuple(x for x in nest.loops if x.index in walk.variables(total))
            if len(loops) < len(nest.loops) and walk.reductions(total.value):
                shape = tuple(map(algebra.extent, loops))
                rows = Buffer(self._names.fresh("totals"), ir.storage_type(total.type), shape)
                at = tuple(algebra.sub(x.index, x.start) for x in loops)
                yield Alloc(rows, nest.span)
                yield Nest(loops, (Store(rows, at, total, nest.span),), nest.span)
                swap = partial(walk.replace_parts, values={total: Load(rows, at)})
                nest = replace(nest, body=walk.map_expressions(nest.body, swap))
        yield nest

    def _consume(self, stmt: Stmt) -> bool:
        self.result.append(stmt)
        if not isinstance(stmt, Nest):
            return True
        form = forms.form_of(stmt)
        if not form or not (form.fold or form.inner):
            return False
        found = form.contraction
        done = [form.fold] if form.fold else [product.total for product in found.products]
        zeros: dict[Expr, Expr] = dict.fromkeys(done, algebra.ZERO)
        rest = (walk.replace_parts(x, zeros) for x in walk.expressions(stmt.body))
        first = found.products if form.fold else form.products[len(found.products) :]
        most = [(steps(product.depth), _MAX_FIRST_DEPTH) for product in first]
        for product in () if form.fold else found.products:
            sides = (product.left, found.columns), (product.right, found.rows)
            most += [(steps(other), _MAX_COLUMNS) for x, other in sides if x in form.inner]
        limits = forms.within_limits([], most)
        self.tests += [*(form.conditions() or ()), *(limits or ())]
        self._has_reduction |= bool(form.fold)
        self.is_complete |= self._has_reduction and bool(form.inner)
        return limits is not None and not walk.reductions(*rest) and self._is_tiled(form)
