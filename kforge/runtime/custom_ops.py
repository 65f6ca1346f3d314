"""Ops as `torch.library` custom ops, with their gradients."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NoReturn

from ..contract.evaluation import OPERATIONS
from . import native, shapes
from .abi import Status
from .errors import CallError
from .function import Function
from .gradients import Gradient, NoGradient, are_empty, no_backward
from .kinds import has_tangent

torch: Any = importlib.import_module("torch")  # kforge is type-checked without it

_SYMBOLIC = {**OPERATIONS, "min": torch.sym_min, "max": torch.sym_max}
_DEVICES = ("CPU", "CUDA")

Kernel = Callable[..., Any]


def register(namespace: str, functions: Mapping[str, Function]) -> dict[str, Any]:
    """Gives each op's `CustomOpDef`."""
    if not (namespace.isascii() and namespace.isidentifier()):
        raise ValueError(f"the namespace must be a name such as my_ops, not {namespace!r}")
    ops = {name: function.op for name, function in functions.items()}
    definitions = {name: _define(namespace, function) for name, function in functions.items()}
    for name, op in ops.items():
        lack = no_backward(op, ops.values())
        if op.backward:
            _add_gradient(namespace, definitions[name], Gradient(op, ops[op.backward]))
        elif op.infers and not op.with_role("inout"):
            definitions[name].register_autograd(_refusing(lack))
        _put_in_front(namespace, definitions[name], functions[name], lack)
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


def _add_gradient(namespace: str, definition: Any, gradient: Gradient) -> None:
    op, kept = gradient.forward, gradient.saved
    inputs_named = [p.name for p in op.with_role("input")]
    outputs_named = [p.name for p in op.with_role("output")]
    defaults: dict[str, Any] = {p.name: p.default for p in op.with_role("attribute")}
    tensors = [p.name for p in op.parameters if p.tensor and p.name in kept]

    def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        values = defaults | _given(keyword_only_inputs or {})
        values |= zip(inputs_named, inputs, strict=True)
        values |= zip(outputs_named, output if outputs_named[1:] else [output], strict=True)
        ctx.save_for_backward(*(values[name] for name in tensors))
        ctx.scalars = {name: values[name] for name in kept if name not in tensors}
        ctx.layouts = {
            name: (t.shape, t.dtype, t.device) for name, t in values.items() if torch.is_tensor(t)
        }
        ctx.set_materialize_grads(False)  # Zeros would hide which outputs the loss depends on.

    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        def zeros(name: str) -> Any:
            shape, dtype, device = ctx.layouts[name]
            return torch.zeros(shape, dtype=dtype, device=device)

        def as_gradient(output: str, given: Any, name: str | None) -> Any:
            given = zeros(output) if given is None else given
            return given.to(getattr(torch, name)) if name else given

        needs = list(zip(inputs_named, ctx.needs_input_grad, strict=False))
        incoming = _given(dict(zip(outputs_named, gradients, strict=True)))
        if are_empty(incoming):
            return tuple(zeros(name) if needed else None for name, needed in needs)
        found = gradient.pull_back(
            _overload(namespace, gradient.backward),
            ctx.scalars | dict(zip(tensors, ctx.saved_tensors, strict=True)),
            incoming,
            [name for name, needed in needs if needed],
            as_gradient,
        )
        return tuple(
            found[name].reshape(ctx.layouts[name][0]) if needed else None for name, needed in needs
        )

    definition.register_autograd(backward, setup_context=save)


def _refusing(message: str) -> Any:
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise NoGradient(message)

    return backward


class _Overwritten(torch.autograd.Function):  # type: ignore[misc]
    """Ties a tensor that a kernel writes to the kernel's inputs, so that a backward pass stops."""

    @staticmethod
    def forward(ctx: Any, tensor: Any, message: str, *inputs: Any) -> Any:
        ctx.message = message
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> NoReturn:
        raise NoGradient(ctx.message)


def _put_in_front(namespace: str, definition: Any, function: Function, lack: str) -> None:
    """Gives every op its guard, and a shortcut if this PyTorch has what that needs."""
    op, overload = function.op, _overload(namespace, function.op)
    if not (hasattr(definition, "_lib") and hasattr(overload, "_op_dk")):
        _guard_by_public_means(namespace, op, lack)
        return
    keys = torch._C.DispatchKey
    guarded = _guarded(op, lack, partial(overload._op_dk, keys.Autograd))
    kernels = {f"Autograd{device}": guarded for device in _DEVICES}
    if op.infers and native.takes_torch():
        compute = partial(overload._op_dk, keys.CompositeExplicitAutograd)
        _add_shortcuts(definition, function, kernels | dict.fromkeys(_DEVICES, compute))
    else:
        for key, kernel in kernels.items():
            definition._lib.impl(op.name, kernel, key)  # and so ends with the op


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
                    _Overwritten.apply(tensor, lack, *(t for t in tensors if t is not tensor))
        return kernel(*arguments, **named)

    return guarded


def _guard_by_public_means(namespace: str, op: shapes.Op, lack: str) -> None:
    """The guards last until the op is registered again, by any copy of this module."""
    holder, name = vars(getattr(torch.ops, namespace)), f"_kforge_guards_{op.name}"
    holder.pop(name, None)
    library = holder[name] = torch.library.Library(namespace, "FRAGMENT")
    for key in (f"Autograd{device}" for device in _DEVICES):
        own = torch.library.get_kernel(_overload(namespace, op), key)
        library.impl(op.name, _guarded(op, lack, own.call_boxed, 1), key, with_keyset=True)


def _add_shortcuts(definition: Any, function: Function, kernels: Mapping[str, Kernel]) -> None:
    """Puts the library's native code before these kernels, until the user registers another."""
    put, register_kernel = (
        partial(definition._lib.impl, function.op.name),
        definition.register_kernel,
    )
    for key, kernel in kernels.items():
        put(native.in_front_of(function, kernel), key)
    shortened = dict(kernels)

    def register_instead(devices: Any, kernel: Kernel | None = None, /) -> Any:
        def register(kernel: Kernel) -> Any:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Warning only once for all operators")
                while shortened:
                    key, general = shortened.popitem()
                    put(general, key, allow_override=True)
                return register_kernel(devices, kernel)

        return register if kernel is None else register(kernel)

    definition.register_kernel = register_instead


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
