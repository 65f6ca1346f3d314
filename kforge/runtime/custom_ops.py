"""Ops as `torch.library` custom ops, with their gradients."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from ..contract.evaluation import OPERATIONS
from . import native, shapes
from .abi import Status
from .errors import CallError
from .function import Function
from .gradients import Gradient, NoGradient, no_backward
from .kinds import has_tangent
from .torch_gradients import Formula, Overwritten, refusing, through

torch: Any = importlib.import_module("torch")  # kforge is type-checked without it

_SYMBOLIC = {**OPERATIONS, "min": torch.sym_min, "max": torch.sym_max}
_DEVICE_KEYS, _AUTOGRAD_KEYS = ("CPU", "CUDA"), ("AutogradCPU", "AutogradCUDA")

Kernel = Callable[..., Any]


def register(namespace: str, functions: Mapping[str, Function]) -> dict[str, Any]:
    """Gives each op's `CustomOpDef`."""
    if not (namespace.isascii() and namespace.isidentifier()):
        raise ValueError(f"the namespace must be a name such as my_ops, not {namespace!r}")
    ops = {name: function.op for name, function in functions.items()}
    definitions = {name: _define(namespace, function) for name, function in functions.items()}
    for name, op in ops.items():
        lack, formula = no_backward(op, ops.values()), None
        if op.backward:
            backward = ops[op.backward]
            formula = through(partial(_call_by_name, namespace, backward), Gradient(op, backward))
        elif op.infers and not op.with_role("inout"):
            formula = refusing(op, lack)
        if formula:
            formula.register(definitions[name])
        _put_in_front(namespace, definitions[name], functions[name], lack, formula)
    return definitions


def _define(namespace: str, function: Function) -> Any:
    """Where the arguments do not give the outputs' shapes, the outputs are arguments too."""
    op = function.op
    outputs, attributes = op.with_role("output"), op.with_role("attribute")
    returned, given = (outputs, []) if op.infers else ([], outputs)
    positional = op.with_role("input", "inout")
    defaults: dict[str, Any] = {p.name: p.default for p in attributes}
    has_tensor = any(p.tensor and not p.optional for p in positional)
    on_threads = cache(function.on_threads)

    def allocate(*arguments: Any, **named: Any) -> Any:
        # One meta tensor brings a whole call here, whose real results would stay unwritten.
        devices = {str(each.device) for each in arguments if isinstance(each, torch.Tensor)}
        if len(devices) > 1:
            places = " and ".join(sorted(devices))
            raise CallError(f"{op.name}: its tensors are on {places}", Status.BAD_DEVICE)
        if not returned:
            return None
        values = (
            defaults
            | _given(named)
            | {p.name: x for p, x in zip(positional, arguments, strict=False)}
        )
        tensors = {
            p.name: values[p.name]
            for p in positional
            if p.tensor and values.get(p.name) is not None
        }
        values |= {name: (t.shape, str(t.dtype).split(".")[1]) for name, t in tensors.items()}
        device = next((tensor.device for tensor in tensors.values()), "cpu")
        results = tuple(
            torch.empty(shape, dtype=getattr(torch, name), device=device)
            for shape, name in shapes.infer(op, values, _SYMBOLIC)
        )
        return results[0] if len(results) == 1 else results

    def run(*arguments: Any, **named: Any) -> Any:
        named = _given(named)
        if given or not has_tensor:
            named["out"] = arguments[len(positional) :] or allocate(*arguments, **named)
        threads = function.threads or torch.get_num_threads()
        result = on_threads(threads)(*arguments[: len(positional)], **named)
        return result if returned else None

    left_off = [] if given else op.may_be_left_off
    declared = [_declare(p) + "=None" * (p.name in left_off) for p in positional + given]
    declared += ["*", *map(_declare, attributes)] if attributes else []
    results = "Tensor" if len(returned) == 1 else f"({', '.join(['Tensor'] * len(returned))})"
    definition = torch.library.custom_op(
        f"{namespace}::{op.name}",
        run,
        mutates_args=[p.name for p in positional + given if p.role != "input"],
        schema=f"({', '.join(declared)}) -> {results}",
    )
    definition.register_fake(allocate)
    return definition


def _overload(namespace: str, op: shapes.Op) -> Any:
    return getattr(getattr(torch.ops, namespace), op.name).default


def _call_by_name(namespace: str, op: shapes.Op, /, *arguments: Any, **named: Any) -> Any:
    """A graph may outlive the op's registration, which a later one replaces."""
    return _overload(namespace, op)(*arguments, **named)


def _put_in_front(
    namespace: str, definition: Any, function: Function, lack: str, formula: Formula | None
) -> None:
    """Gives every op its guard, and a shortcut if this PyTorch has what that needs."""
    op, overload = function.op, _overload(namespace, function.op)
    if not (hasattr(definition, "_lib") and hasattr(overload, "_op_dk")):
        _guard_by_public_means(namespace, op, lack)
        return
    keys = torch._C.DispatchKey
    guarded = _guarded(op, lack, partial(overload._op_dk, keys.Autograd))
    if op.infers and native.takes_torch():
        compute = partial(overload._op_dk, keys.CompositeExplicitAutograd)
        _add_shortcuts(definition, function, guarded, compute, formula and formula.recorder())
    else:
        for key in _AUTOGRAD_KEYS:
            definition._lib.impl(op.name, guarded, key)  # and so ends with the op


def _guarded(op: shapes.Op, lack: str, kernel: Kernel, skipped: int = 0) -> Kernel:
    """On its own, a custom op silently drops tangents, and gradients through what it writes.

    The op's arguments follow `skipped` others.
    """
    roles = ("input", "inout") if op.infers else ("input", "inout", "output")
    written = [i for i, p in enumerate(op.with_role(*roles), skipped) if p.role != "input"]

    def guarded(*arguments: Any, **named: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(guarded)(*arguments, **named)
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        if any(map(has_tangent, tensors)):
            raise NoGradient(f"{op.name} has no forward-mode derivative")
        if written and torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            for tensor in (each for i, each in enumerate(arguments) if i in written):
                if tensor is not None and tensor.is_floating_point():
                    Overwritten.apply(tensor, lack, *(t for t in tensors if t is not tensor))
        return kernel(*arguments, **named)

    return guarded


def _guard_by_public_means(namespace: str, op: shapes.Op, lack: str) -> None:
    """The guards last until the op is registered again, by any copy of this module."""
    holder, name = vars(getattr(torch.ops, namespace)), f"_kforge_guards_{op.name}"
    holder.pop(name, None)
    library = holder[name] = torch.library.Library(namespace, "FRAGMENT")
    for key in _AUTOGRAD_KEYS:
        own = torch.library.get_kernel(_overload(namespace, op), key)
        library.impl(op.name, _guarded(op, lack, own.call_boxed, 1), key, with_keyset=True)


def _add_shortcuts(
    definition: Any, function: Function, guarded: Kernel, compute: Kernel, record: Any
) -> None:
    """Puts the library's native code before PyTorch's, until the user replaces what it does."""
    shortened = dict.fromkeys(_AUTOGRAD_KEYS, guarded) | dict.fromkeys(_DEVICE_KEYS, compute)
    register_kernel, register_autograd = definition.register_kernel, definition.register_autograd

    def put(key: str, kernel: Kernel) -> None:
        definition._lib.impl(function.op.name, kernel, key, allow_override=True)

    def shorten(record: Any) -> None:
        for key, general in shortened.items():
            route = native.Route.AT_AUTOGRAD if key in _AUTOGRAD_KEYS else native.Route.AT_DEVICE
            put(key, native.in_front_of(function, general, route, record))

    def register_own_kernel(devices: Any, kernel: Kernel | None = None, /) -> Any:
        def register(kernel: Kernel) -> Any:
            with _overriding():
                while shortened:
                    put(*shortened.popitem())
                return register_kernel(devices, kernel)

        return register if kernel is None else register(kernel)

    def register_own_formula(backward: Kernel, /, **options: Any) -> None:
        register_autograd(backward, **options)
        with _overriding():
            shorten(None)

    shorten(record)
    definition.register_kernel = register_own_kernel
    definition.register_autograd = register_own_formula


@contextmanager
def _overriding() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        yield


def _given(named: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in named.items() if value is not None}


def _declare(parameter: shapes.Parameter) -> str:
    name = parameter.name
    if parameter.tensor:
        written = f"(a_{name}!)" * (parameter.role != "input")
        return f"Tensor{written}{'?' * parameter.optional} {name}"
    dtype = parameter.choices[0]
    if dtype.kind == "int" and dtype.integers[-1] >= 2**63:
        # An int has 64 bits with a sign. So has a default in a schema, which None stands for.
        return f"Scalar {name}" if parameter.default is None else f"Scalar? {name}=None"
    kind = dtype.kind
    default = "" if parameter.default is None else f"={parameter.default!r}"
    return f"{'SymInt' if kind == 'int' else kind} {name}{default}"
