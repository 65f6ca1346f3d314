"""How a model reads a checkpoint's tensors, which the quantiser must know beforehand."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

from kforge.compiler.model import calls
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.modules import Program


@dataclass(frozen=True)
class Layout:
    """As models/quantize/layout.cc reads it. In a weight's name, `{...}` is any number."""

    aliases: list[list[str]]
    ignored: list[str]
    plain: list[str]
    transposed: list[str]


def emit(programs: Mapping[str, Program]) -> str:
    """Each program is for the checkpoints of one `model_type`, or under "" for any."""
    return json.dumps({key: asdict(_layout(program)) for key, program in programs.items()})


def _layout(program: Program) -> Layout:
    weights = (found[0] for found in program.values() if isinstance(found[0], tl.Weight))
    stored = [pair for weight in weights for pair in _stored(weight.key)]
    return Layout(
        aliases=list(_declared("alias", program)),
        ignored=[pattern for patterns in _declared("ignore", program) for pattern in patterns],
        plain=[name for name, transposed in stored if not transposed],
        transposed=[name for name, transposed in stored if transposed],
    )


def _stored(key: tl.Expr) -> Iterator[tuple[str, bool]]:
    """The tensors that a weight may come from, and whether each is transposed."""
    match key:
        case tl.String(text=name) | tl.Binary(right=tl.String(text=name)):
            yield name, False
        case tl.Call(function=tl.Name(text="transpose"), arguments=(tl.String(text=name),)):
            yield name, True
        case tl.Conditional():
            yield from _stored(key.then)
            yield from _stored(key.otherwise)


def _declared(name: str, program: Program) -> Iterator[list[str]]:
    """The arguments of each such call that `supported` reaches."""
    roots = (found for found in program.get("supported", ()) if isinstance(found, tl.Function))
    bodies = tuple(function.body for root in roots for function in calls.reached(root, program))
    for node in tl.nodes(bodies):
        if isinstance(node, tl.Call) and node.function.text == name:
            yield [argument.text for argument in node.arguments if isinstance(argument, tl.String)]
