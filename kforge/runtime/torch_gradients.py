"""An op's node in PyTorch's autograd graph."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from .gradients import Gradient, NoGradient, are_empty
from .shapes import Op

torch: Any = importlib.import_module("torch")  # kforge is type-checked without it


@dataclass(frozen=True)
class Formula:
    op: Op
    remember: Callable[[Any, Sequence[Any]], None]  # takes a value or None for each parameter
    backward: Callable[..., Any]

    def register(self, definition: Any) -> None:
        """For every kind of call, through `torch.library`."""
        attributes, several = self.op.with_role("attribute"), self.op.with_role("output")[1:]

        def setup(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
            named = [keyword_only_inputs.get(p.name) for p in attributes]
            self.remember(ctx, [*inputs, *named, *(output if several else [output])])

        definition.register_autograd(self.backward, setup_context=setup)

    def recorder(self) -> Any:
        """For a call that python.c has made already, on ordinary tensors and outside torch.func."""
        remember, outputs = self.remember, len(self.op.with_role("output"))
        result = slice(-outputs, None) if outputs > 1 else -1

        def forward(ctx: Any, *given: Any) -> Any:
            values = given[-1]
            remember(ctx, values)
            return values[result]

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self.backward)}
        node: Any = type(self.op.name, (torch.autograd.Function,), methods)
        base: Any = super(torch.autograd.Function, node)
        return base.apply  # Function's own only adds torch.func.


def refusing(op: Op, message: str) -> Formula:
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise NoGradient(message)

    return Formula(op, lambda ctx, values: None, backward)


def through(backward_op: Callable[..., Any], gradient: Gradient) -> Formula:
    op = gradient.forward
    inputs, outputs = ([p.name for p in op.with_role(role)] for role in ("input", "output"))
    kept = [(i, p) for i, p in enumerate(op.parameters) if p.name in gradient.saved]
    tensors = {p.name: i for i, p in kept if p.tensor}
    scalars = [(p.name, i, p.default) for i, p in kept if not p.tensor]
    arguments, has_several = len(op.parameters) - len(outputs), len(outputs) > 1

    def remember(ctx: Any, values: Sequence[Any]) -> None:
        if tensors:
            ctx.save_for_backward(*[values[i] for i in tensors.values()])
        # Any other tensor may be freed, so only its shape is kept.
        ctx.facts = [getattr(each, "shape", each) for each in values[:arguments]]
        if has_several:
            ctx.layouts = [(each.shape, each.dtype, each.device) for each in values[arguments:]]
        ctx.set_materialize_grads(False)  # Zeros would hide which outputs the loss depends on.

    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        def as_gradient(output: str, given: Any, name: str | None) -> Any:
            if given is None:
                shape, dtype, device = ctx.layouts[outputs.index(output)]
                given = torch.zeros(shape, dtype=dtype, device=device)
            dtype = getattr(torch, name) if name else given.dtype
            return given if given.dtype == dtype else given.to(dtype)

        facts, needs = ctx.facts, ctx.needs_input_grad
        wanted = {inputs[i]: facts[i] for i, is_needed in enumerate(needs) if is_needed}
        incoming = {name: d for name, d in zip(outputs, gradients, strict=True) if d is not None}
        if not incoming:
            return (None,) * len(needs)
        if are_empty(incoming):
            like = next(iter(incoming.values()))  # Autograd converts a gradient's type.
            found = {name: like.new_zeros(shape) for name, shape in wanted.items()}
        else:
            saved = {name: usual if facts[i] is None else facts[i] for name, i, usual in scalars}
            saved.update(zip(tensors, ctx.saved_tensors, strict=True))
            found = gradient.pull_back(backward_op, saved, incoming, wanted, as_gradient)
        return tuple(
            _shaped(found[inputs[i]], facts[i]) if is_needed else None
            for i, is_needed in enumerate(needs)
        )

    return Formula(op, remember, backward)


def _shaped(tensor: Any, shape: Any) -> Any:
    # A traced tensor's sizes are not compared, as a compiler would have to guard the answer.
    is_right = type(tensor) is torch.Tensor and tensor.shape == shape
    return tensor if is_right else tensor.reshape(shape)


class Overwritten(torch.autograd.Function):  # type: ignore[misc]
    """Ties a tensor that a kernel writes to the kernel's inputs, so that a backward pass stops."""

    @staticmethod
    def forward(ctx: Any, tensor: Any, message: str, *inputs: Any) -> Any:
        ctx.message = message
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> NoReturn:
        raise NoGradient(ctx.message)
