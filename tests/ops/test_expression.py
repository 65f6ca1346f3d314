"""Expressions mean the same in Python, which chooses the cases, and in C, which takes the calls."""

import random

from kforge.contract.expression import Expression


def number(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "c", "0", "2", "7", "-3"])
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
    for index in range(300):
        expression = Expression.parse(condition(rng) if index % 2 else number(rng, 3))
        values = {name: rng.randint(-9, 9) for name in "abc"}
        if index % 20 == 1:
            expression, values["a"] = Expression.parse("a + c * 2 <= b"), 2**63 - 1
        lines.append("a = {a}, b = {b}, c = {c};".format(**values))
        lines.append(f"assert(({expression.c(unbounded='a')}) == {int(expression(values))});")
    head = [
        "#include <assert.h>",
        "#include <kforge/call.h>",
        "int main(void) {",
        "int64_t a, b, c;",
    ]
    project.write(
        {
            "agree.c": "\n".join([*head, *lines, "}"]),
            "BUILD": """
                cc_test(name = "t", srcs = ["agree.c"], deps = ["@kforge//rules/kernel:headers"])
            """,
        }
    )
    project.run("test", "//:t")


def test_solving_inverts():
    for text in ["N", "N * k + 1", "20 - 2 * N", "k * (N - 3)", "(k + N) * (k + 1)"]:
        expression = Expression.parse(text)
        for size in range(1, 9):
            extent = expression({"N": size, "k": 3})
            assert expression.solve("N", "extent")({"extent": extent, "k": 3}) == size
    for text in ["N / 2", "N * N", "N % 3"]:
        assert Expression.parse(text).solve("N", "extent") is None
