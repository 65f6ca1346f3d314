"""The signature language, and what is said about mistakes in it."""

import random
import re

import pytest

from kforge.checking.cases import HEAVY, Case, Layout, Theme
from kforge.checking.plan import op_cases, restrict
from kforge.checking.space import elements
from kforge.contract.expression import Expression
from kforge.errors import KforgeError

Y = " -> (y: f32[N])"


def test_dimensions_are_in_order_of_first_appearance(contract):
    op = contract(
        "(q: f32[...T, H * Dh], n: i32,\r\n inout c: f16[S, Dh, n + 1],) -> (y: f32[T, H])"
    )
    assert op.signature.dims == ("T", "H", "Dh", "S")
    assert [p.name for p in op.signature.results] == ["y", "c"]
    assert {b.name: b.value.text for b in op.bindings}["H"] == "kfi_extent / Dh"
    assert op.infers_outputs
    assert not contract("(x: f32[N]) -> (y: f32[M])").infers_outputs
    assert not contract("(x: f32[N]) -> (y: O[N])", types={"O": ["f16"]}).infers_outputs


@pytest.mark.parametrize(
    ("signature", "attributes", "message"),
    [
        ("x: f32[N] -> y: f32[N]", {}, "cannot read the signature"),
        ("(x: f32[N]) -> y: f32[N]", {}, "cannot read the signature"),
        ("(x f32[N])" + Y, {}, 'cannot read the parameter "x f32[N]"'),
        ("(x: f33[N])" + Y, {}, 'did you mean "f32"'),
        ("(x: W[N])" + Y, {}, 'add types = {"W"'),
        ("(x: f32[N])" + Y, {"types": {"W": ["f32"]}}, 'does not use the type variable "W"'),
        ("(x: f32[N])", {}, "no output and no inout"),
        ("(y: f32[N])" + Y, {}, '"y" names two things'),
        ("(x: f32[x, N])" + Y, {}, '"x" names two things'),
        ("(int: f32[N])" + Y, {}, '"int" is reserved'),
        ("(stream: f32[N])" + Y, {}, '"stream" is reserved'),
        ("(é: f32[N])" + Y, {}, '"é" is not a name'),
        ("(x: f32[N, ...T])" + Y, {}, "misuses `...`"),
        ("(x: f32[N, 0])" + Y, {}, '"0" cannot be a dimension'),
        ("(x: f32[N, N > 1])" + Y, {}, '"N > 1" cannot be a dimension'),
        ("(x: f32[N, N ** 2])" + Y, {}, 'cannot read the expression "N ** 2"'),
        ("(x: f32[N, A * B])" + Y, {}, 'gives the dimension "A"'),
        ("(x: f32[N, a], a: f32)" + Y, {}, "not an integer"),
        ("(x: f32[N], a: f16)" + Y, {}, "cannot be f16"),
        ("(x: f32[N], a: f32 = 1)" + Y, {}, "only a scalar after `*`"),
        ("(x: f32[N], *, a: u8 = 256)" + Y, {}, "not a value of u8"),
        ("(x: f32[N], *, a: f32 = 1e39)" + Y, {}, "not a value of f32"),
        ("(x: f32[N], *, a: f64 = -1e999)" + Y, {}, "not a value of f64"),
        ("(concept: f32[N])" + Y, {}, '"concept" is reserved'),
        ("(*, x: f32[N])" + Y, {}, "move it before"),
        ("(inout a: f32)" + Y, {}, "cannot be inout"),
        ("(inout x: q8_0[N])", {}, "cannot be quantised"),
        ("(x: f32[N])" + Y, {"where": ["n > 1"]}, 'unknown name "n"'),
        ("(x: f32[N])" + Y, {"where": ["aligned(z, 16)"]}, 'unknown name "z"'),
        ("(x: f32[N])" + Y, {"where": ["N > 1 && N < 9"]}, "and, or, not"),
        ("(x: f32[N])" + Y, {"where": ["(" * 400]}, "longer than 300"),
        ("(x: f32[N])" + Y, {"shapes": [{"M": 1}]}, 'shapes has "M"'),
        ("(x: f32[N])" + Y, {"shapes": [{}]}, "lacks N"),
        ("(x: f32[N])" + Y, {"shapes": [{"N": 1.5}]}, "the size 1.5"),
        ("(x: f32[N])" + Y, {"shapes": [{"N": 3}], "where": ["N % 2 == 0"]}, "breaks the op's own"),
        ("(x: f32[N])" + Y, {"domain": {"y": "finite"}}, "no tensor among the arguments"),
        ("(x: f32[N])" + Y, {"domain": {"x": [1, 0]}}, "domain: cannot read"),
        ("(x: f32[N])" + Y, {"domain": {"x": [0, "M"]}}, 'unknown name "M"'),
    ],
)
def test_mistakes(contract, signature, attributes, message):
    with pytest.raises(KforgeError, match=f"^//a:f: (.|\n)*{re.escape(message)}"):
        contract(signature, **attributes)


def test_a_damaged_signature_is_never_a_traceback(contract):
    rng = random.Random(0)
    whole = "(x: W[...T, H * 2], inout c: f16[S, H], n: i64, *, e: f32 = 1e-5) -> (y: f32[T, n])"
    accepted = 0
    for _ in range(1500):
        text = list(whole)
        for _ in range(rng.randint(1, 2)):
            text[rng.randrange(len(text))] = rng.choice(["", *"()[],:*=.-> 0x\0'"])
        try:
            accepted += bool(contract("".join(text), types={"W": ["f32"]}))
        except KforgeError as error:
            assert error.where == "//a:f"
    assert 0 < accepted < 700


ATTENTION = "(q: f32[T, H, Dh], k: f16[G, S, Dh], at: i64) -> (y: f32[T, H, Dh])"


@pytest.mark.parametrize(
    "where",
    [
        ["H % G == 0", "0 <= at <= S - T", "Dh in (64, 128)"],
        ["Dh % (2 * H) == 0 and G == 3", "at + T < S"],
        ["S >= 4096", "Dh == 48", "T == 1 or T % 16 == 0", "at == S - 1"],
    ],
)
def test_cases_meet_where_and_still_vary(contract, where):
    op = contract(ATTENTION, where=where)
    cases = op_cases(op)
    assert cases == op_cases(contract(ATTENTION, where=where))
    assert all(condition(case.sizes) for case in cases for condition in op.where)
    assert all(Case.parse(str(case), op) == case for case in cases)
    assert len(cases) > 40 and len({case.layout for case in cases}) == 4
    assert len({case.sizes["T"] for case in cases}) > 3 and len({c.sizes["S"] for c in cases}) > 3


def test_cases_have_awkward_sizes_and_the_ops_own(contract):
    op = contract(
        "(x: f32[R, C]) -> (y: f32[R])", shapes=[{"R": 512, "C": 768}, {"R": 2**16, "C": 2**16}]
    )
    cases = op_cases(op)
    for name in "RC":
        assert {*range(1, 18), 31, 32, 33, 127, 129, 1025} <= {case.sizes[name] for case in cases}
    heavy = [case.sizes for case in cases if elements(op, case.sizes) > HEAVY]
    assert {"R": 512, "C": 768} in heavy and {"R": 2**16, "C": 2**16} in heavy
    assert all(any(2**20 < sizes[name] < 2**21 for sizes in heavy) for name in "RC")
    emulated = [case for case in cases if case.sizes not in heavy and case.layout == Layout.ALIGNED]
    assert {768, 2080} <= {case.sizes["C"] for case in emulated}

    narrow = restrict(op, cases, [Expression.parse("C % LANES == 0")], {"LANES": 12})
    assert {case.sizes["C"] % 12 for case in narrow} == {0}
    assert {case.theme for case in narrow} == {case.theme for case in cases} > {Theme.FAR}


def test_an_op_without_cases_is_an_error(contract):
    with pytest.raises(KforgeError, match="nothing to check"):
        op_cases(contract("(x: f32[N])" + Y, where=["N < 1"]))
