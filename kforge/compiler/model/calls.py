"""What a function's body reaches, read from its syntax."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from kforge.compiler import values
from kforge.compiler.tl import syntax as tl
from kforge.compiler.tl.modules import Program


def callees(function: tl.Function, program: Program) -> Iterator[tl.Function]:
    for node in tl.nodes(function.body):
        if isinstance(node, tl.Call):
            for callee in program.get(node.function.text, ()):
                if isinstance(callee, tl.Function) and len(callee.parameters) == len(
                    node.arguments
                ):
                    yield callee


def reached(function: tl.Function, program: Program) -> list[tl.Function]:
    """The function, and all that it may call."""
    found = [function]
    for caller in found:
        for callee in callees(caller, program):
            if not any(callee is known for known in found):
                found.append(callee)
    return found


def uses(callers: Sequence[str], name: str, program: Program, files: Mapping[str, Program]) -> bool:
    """Whether one of them may call the function of this name, and no file has replaced it."""
    roots = (x for caller in callers for x in program.get(caller, ()) if isinstance(x, tl.Function))
    is_called = any(x.name.text == name for root in roots for x in reached(root, program))
    return is_called and all(own[name] is program[name] for own in files.values() if name in own)


def names_weights_or_state(function: tl.Function, program: Program) -> bool:
    own = {parameter.name.text for parameter in function.parameters}
    nodes = list(tl.nodes(function.body))
    called = {node.function for node in nodes if isinstance(node, tl.Call)}
    names = {node.text for node in nodes if isinstance(node, tl.Name) and node not in called} - own
    return any(isinstance(program.get(name, (None,))[0], tl.Weight | tl.State) for name in names)


def replaced_callee(
    function: tl.Function, program: Program, files: Mapping[str, Program]
) -> tl.Function | None:
    """A function that it reaches, and that stands in for the one that its own file would call."""
    meant = files[function.name.span.path]
    for callee in reached(function, program)[1:]:
        name = callee.name.text
        is_known = name in meant or name in values.FUNCTIONS
        if is_known and not any(callee is known for known in meant.get(name, ())):
            return callee
    return None
