"""The search space, compared with Python."""

import itertools
import random

import pytest

from kforge.contract.expression import Expression
from kforge.errors import KforgeError
from kforge.tuning.hashes import id_of
from kforge.tuning.sample import sample as strategy
from kforge.tuning.space import Space


def job(*spaces, where=(), budget=1000, first=()):
    conditions = [Expression.parse(text, for_c=False) for text in where]
    return [Space(axes, conditions) for axes in spaces], budget, first


def samples(*jobs):
    return [[tuple(sorted(point.items())) for point in strategy(*each)] for each in jobs]


def number(rng, depth):
    if depth == 0:
        return rng.choice(["A", "B", "C", "D", str(rng.randint(1, 9))])
    a, b = number(rng, depth - 1), number(rng, rng.randrange(depth))
    forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"({a})", f"-{a}", f"min({a}, {b}, 7)"]
    return rng.choice([*forms, f"{a} // B", f"{a} % 3", f"({a}) ** 2", f"(({a}) << 30)"])


def condition(rng, depth):
    a, b, c = (number(rng, 2) for _ in range(3))
    if depth == 0:
        forms = [f"{a} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {b}", f"{a} < {b} <= {c}"]
        return rng.choice([*forms, f"{a} in (1, 2, {b})", f"{a} not in [3, 4,]", "S == 'x y'"])
    left, right = condition(rng, depth - 1), condition(rng, rng.randrange(depth))
    return rng.choice([f"{left} and {right}", f"{left} or {right}", f"not {left}", f"({left})"])


def test_where_selects_what_python_would():
    axes = {"A": [0, 1, 5, -2], "B": [1, 2, 4], "C": [3, 8, 16], "D": [1, 7], "S": ["x y", "z"]}
    rng = random.Random(0)
    texts = [condition(rng, 2) for _ in range(120)] + ["A != 0 and C % A == 0"]
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    found = samples(*(job(axes, where=[text.replace("//", "/")]) for text in texts))
    for text, sample in zip(texts, found, strict=True):
        assert sample == [tuple(sorted(p.items())) for p in points if eval(text, {}, p)], text
    assert sum(0 < len(sample) < len(points) for sample in found) > 60


def test_a_budget_is_taken_after_where_from_a_space_too_large_to_list():
    axes = {name: list(range(1, 11)) for name in "ABCDEFGHI"}
    (sample,) = samples(job(axes, where=["A * B * C <= 16", "D == I"], budget=72))
    points = [dict(point) for point in set(sample)]
    assert len(points) == 72
    assert all(p["A"] * p["B"] * p["C"] <= 16 and p["D"] == p["I"] for p in points)
    assert all(len({point[name] for point in points}) >= 9 for name in "EFGH")


def test_adding_a_value_changes_a_sample_only_by_points_that_have_it():
    axes = {name: list(range(1, 11)) for name in "ABCDEF"}
    wider = [axes | {name: [0, *axes[name]]} for name in axes]
    reordered = {name: axes[name][::-1] for name in reversed(axes)}
    before, same, *after = samples(*(job(each, budget=100) for each in [axes, reordered, *wider]))
    assert set(same) == set(before)
    for name, sample in zip(axes, after, strict=True):
        assert all((name, 0) in point for point in set(sample) - set(before))
        assert 75 <= len(set(sample) & set(before)) < 100


def test_a_larger_budget_keeps_the_smaller_sample():
    axes = {name: list(range(30)) for name in "ABC"}
    small, large = samples(job(axes, budget=20), job(axes, budget=500))
    assert set(small) < set(large)


def test_kernels_share_a_budget_and_conditions_apply_where_their_names_do():
    small, large = {"A": [1, 2, 3]}, {"A": list(range(50)), "B": list(range(50))}
    first = [{"A": 49, "B": 49}, {"A": 1, "B": 1}, {"A": 60, "B": 60}]
    (sample,) = samples(job(small, large, where=["A + B > 10"], budget=10, first=first))
    assert len(sample) == 10
    assert sample[:3] == [(("A", 1),), (("A", 2),), (("A", 3),)]
    assert (("A", 49), ("B", 49)) in sample
    assert all(10 < a + b < 100 for (_, a), (_, b) in sample[3:])


def test_sampling_gives_up_on_a_where_that_allows_nothing(monkeypatch):
    monkeypatch.setattr("kforge.tuning.sample.MAX_EXAMINED", 1000)
    with pytest.raises(KforgeError, match="allowed only 0 of the first"):
        samples(job({name: range(99) for name in "AB"}, where=["A + B < 0"]))


def test_ids_and_samples_are_those_of_earlier_versions():
    values = {"kernel": "a/b", "N": -3, "ON": True, "S": 'é"\\', "E": 1e-5, "F": 0.5, "G": 2.5e7}
    assert id_of(values) == "a_b-da7dd679"
    axes = {"A": list(range(40)), "E": [1e-5, 1e-7, 1.0], "S": ["é", "x"], "ON": [True, False]}
    (sample,) = samples(job(axes, where=["A % 3 == 1"], budget=3))
    assert [[value for _, value in point] for point in sample] == [
        [4, 1e-05, True, "é"],
        [4, 1.0, False, "x"],
        [13, 1e-07, True, "é"],
    ]
