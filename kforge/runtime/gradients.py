"""How an op and its backward op fit together, which is the same for every framework."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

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


class Gradient(NamedTuple):
    forward: Op
    backward: Op

    @property
    def saved(self) -> list[str]:
        """The arguments and outputs of the forward op that the backward op takes."""
        own = {p.name for p in self.forward.parameters}
        return [p.name for p in self.backward.parameters if p.role != "output" and p.name in own]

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
        taken = {p.name: p for p in self.backward.with_role("input", "attribute")}
        returned = [p.name for p in self.backward.with_role("output")]
        for output in (output for output in incoming if f"d_{output}" not in taken):
            raise NoGradient(
                f"a gradient reached {output} of {forward}, but {name} takes no d_{output}"
            )
        for each in (each for each in wanted if f"d_{each}" not in returned):
            raise NoGradient(f"{each} of {forward} needs a gradient, but {name} gives no d_{each}")

        arguments = dict(saved)
        for result in self.forward.with_role("output"):
            if p := taken.get(f"d_{result.name}"):
                dtype = None if p.choices[1:] else p.choices[0].numpy
                arguments[p.name] = as_gradient(result.name, incoming.get(result.name), dtype)
        positional = [arguments.pop(p.name, None) for p in self.backward.with_role("input")]
        results = backward(*positional, **arguments)
        found = dict(zip(returned, results if returned[1:] else [results], strict=True))
        return {each: found[f"d_{each}"] for each in wanted}
