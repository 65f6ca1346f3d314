"""Expressions mean the same in Python, which chooses the cases, and in C, which takes the calls."""

import ast
import operator
import random

import pytest

from kforge.contract.evaluation import OPERATIONS, evaluate
from kforge.contract.expression import Expression


def number(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "c", "0", "2", "7", "-3", "x", "0.5", "(x > b)"])
    left, right = number(rng, rng.randrange(depth)), number(rng, depth - 1)
    forms = [
        "{} + {}",
        "{} - {}",
        "({}) * {}",
        "{} / ({})",
        "({}) % {}",
        "min({}, {})",
        "-max({}, {})",
    ]
    return rng.choice(forms).format(left, right)


def condition(rng):
    a, b, c = (number(rng, rng.randrange(3)) for _ in range(3))
    forms = [
        "{} < {} <= {}",
        "{} == {} or not {} > 1",
        "{} not in ({}, {})",
        "({} != {}) == ({} > 0)",
    ]
    return rng.choice(forms).format(a, b, c)


def test_c_agrees_with_python(project):
    rng = random.Random(0)
    lines = []
    for index in range(1000):
        expression = Expression.parse(condition(rng) if index % 2 else number(rng, 3))
        values = {name: rng.randint(-9, 9) for name in "abc"}
        values["x"] = rng.randint(-8, 8) / 2
        if index % 20 == 1:
            expression, values["a"] = Expression.parse("a + c * 2 <= b"), 2**63 - 1
        lines.append("a = {a}, b = {b}, c = {c}, x = {x};".format(**values))
        c = expression.c(floats="x", unbounded="a")
        lines.append(f"assert(__builtin_fabs((double)({c}) - {float(expression(values))}) < 1e-9);")
    head = [
        "#include <assert.h>",
        "#include <kforge/call.h>",
        "int main(void) {",
        "int64_t a, b, c;",
        "double x;",
    ]
    project.write(
        {
            "agree.c": "\n".join([*head, *lines, "}"]),
            "BUILD": """
                cc_test(name = "t", srcs = ["agree.c"], deps = ["@kforge//rules/kernel:headers"],
                        linkopts = ["-lm"])
            """,
        }
    )
    project.run("test", "//:t")


class Symbolic:
    """As PyTorch's sizes are: to ask anything about one would tie a trace to its value."""

    def __init__(self, value):
        self.value = value

    def __bool__(self):
        raise AssertionError("its value was asked for")

    __eq__ = __lt__ = __gt__ = lambda self, _: bool(self)


def symbolic(function):
    return lambda *operands: Symbolic(function(*(getattr(x, "value", x) for x in operands)))


for name in ("add", "sub", "mul", "floordiv", "mod", "neg"):
    function = getattr(operator, name)
    setattr(Symbolic, f"__{name}__", symbolic(function))
    setattr(Symbolic, f"__r{name}__", symbolic(lambda a, b, function=function: function(b, a)))


@pytest.mark.parametrize(
    "text",
    ["a / 0", "a % 0", "a / k + a % k", "7 / a", "-a / 2 * b", "min(a, b, 4) - max(b, 1) % a"],
)
def test_symbolic_sizes_get_the_same_answers(text):
    operations = {**OPERATIONS, "min": symbolic(min), "max": symbolic(max)}
    tree = ast.parse(text, mode="eval").body  # as from a manifest
    found = evaluate(tree, {"a": Symbolic(5), "b": Symbolic(3), "k": 0}, operations)
    assert getattr(found, "value", found) == Expression.parse(text)({"a": 5, "b": 3, "k": 0})


def test_solving_inverts():
    for text in ["N", "N * k + 1", "20 - 2 * N", "k * (N - 3)", "(k + N) * (k + 1)"]:
        expression = Expression.parse(text)
        for size in range(1, 9):
            extent = expression({"N": size, "k": 3})
            assert expression.solve("N", "extent")({"extent": extent, "k": 3}) == size
    for text in ["N / 2", "N * N", "N % 3"]:
        assert Expression.parse(text).solve("N", "extent") is None
