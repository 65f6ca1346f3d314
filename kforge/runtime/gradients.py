"""How an op and its backward op fit together, which is the same for every framework."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from .shapes import Op


class NoGradient(RuntimeError):
    """A framework asked for a gradient that the library cannot give."""


def no_backward(op: Op, ops: Collection[Op]) -> str:
    for forward in (each for each in ops if each.backward == op.name):
        return (
            f"{forward.name} has no second derivative, as {op.name} has no autograd formula\n"
            f"  fix: give {op.name} a `backward`, and put a kernel of that in the library"
        )
    if op.with_role("inout") or not op.infers:
        return f"{op.name} has no autograd formula, as it writes to a tensor that it is given"
    return (
        f"{op.name} has no autograd formula in this library\n"
        "  fix: give the op a `backward`, and list a kernel of each op in one kernel_library"
    )


def are_empty(gradients: Mapping[str, Any]) -> bool:
    """Then the inputs' gradients are zero, and the backward op may not take an empty batch."""
    # A symbolic size is not asked, as a compiler would have to guard the answer.
    return all(any(type(n) is int and n == 0 for n in each.shape) for each in gradients.values())


class Gradient:
    def __init__(self, forward: Op, backward: Op) -> None:
        self.forward, self.backward = forward, backward
        own = {p.name for p in forward.parameters}
        taken = {p.name: p for p in backward.with_role("input", "attribute")}
        # The arguments and outputs of the forward op that the backward op takes.
        self.saved = [name for name in taken if name in own]
        self._positional = [p.name for p in backward.with_role("input")]
        self._returned = {p.name: i for i, p in enumerate(backward.with_role("output"))}
        self._types = {  # of the outputs' gradients that it takes; None for a choice of types
            output.name: None if p.choices[1:] else p.choices[0].numpy
            for output in forward.with_role("output")
            if (p := taken.get(f"d_{output.name}"))
        }

    def pull_back(
        self,
        backward: Callable[..., Any],
        saved: Mapping[str, Any],
        incoming: Mapping[str, Any],
        wanted: Collection[str],
        as_gradient: Callable[[str, Any, str | None], Any],
    ) -> dict[str, Any]:
        """The gradients of the `wanted` inputs, from those of the outputs that have one.

        `as_gradient(output, gradient or None, type or None)` makes an argument for `backward`.
        """
        forward, name = self.forward.name, self.backward.name
        for output in incoming:
            if output not in self._types:
                raise NoGradient(
                    f"a gradient reached {output} of {forward}, but {name} takes no d_{output}"
                )
        for each in wanted:
            if f"d_{each}" not in self._returned:
                raise NoGradient(
                    f"{each} of {forward} needs a gradient, but {name} gives no d_{each}"
                )

        arguments = dict(saved)
        for output, dtype in self._types.items():
            arguments[f"d_{output}"] = as_gradient(output, incoming.get(output), dtype)
        positional = [arguments.pop(each, None) for each in self._positional]
        results = backward(*positional, **arguments)
        results = results if len(self._returned) > 1 else [results]
        return {each: results[self._returned[f"d_{each}"]] for each in wanted}
