"""wgmma, the asynchronous product of four warps. Each warp holds 16 of its 64 rows."""

from collections.abc import Sequence

from kforge.emulator.retarget.ptx.fragments import (
    BITS,
    WARPGROUP_FP8_ADDER,
    Registers,
    adder_of,
    element_types,
)
from kforge.emulator.retarget.ptx.machine import Machine, Rule
from kforge.emulator.retarget.ptx.matrices import PRODUCT_MODIFIERS, describe_product, shape_of
from kforge.emulator.retarget.ptx.syntax import (
    PRED,
    U32,
    U64,
    Instruction,
    Statement,
    UnsupportedError,
    elements,
)
from kforge.emulator.retarget.tables import Access, Flag

_DEPTHS = {256 // BITS[each] for each in ("tf32", "f16", "s8", "b1")}
_SHAPES = " ".join(f"m64n{n}k{k}" for n in range(8, 257, 8) for k in _DEPTHS)
_READ = Flag.READ | Flag.MAY_BE_UNSET | Flag.ASYNC_PROXY


def _multiply(m: Machine, i: Instruction) -> None:
    shape, (d, a, b) = shape_of(i)[1]._replace(m=16), element_types(i)
    if shape.k * BITS[a] != 256:
        m.refuse(f"{i.mnemonic} is no instruction: for {a}, k is {256 // BITS[a]}")
        return
    left, right, accumulates, *options = i.sources
    in_registers = left.startswith("{")
    scales, transposes = options[:2] or ["1", "1"], ["0", "0", *options[2:]][-2:]

    # What lies in shared memory has no elements in a lane. C is D.
    left_fragment = shape.a(a) if in_registers else shape.a(a)._replace(length=0)
    registers = Registers(m, [shape.sums(d), left_fragment, shape.b(b)._replace(length=0)])
    registers.store(0, i.target)
    if in_registers:
        registers.store(1, left)
    adder = WARPGROUP_FP8_ADDER if BITS[a] == 8 else adder_of(m.arch.number, a)
    m.call(
        "void",
        "kfemu_wgmma",
        describe_product(m, i, [registers.describe(n) for n in (0, 1, 2, 0)], adder),
        registers.memory,
        m.read("0" if in_registers else left, U64),
        m.read(right, U64),
        m.resize(m.read(accumulates, PRED), "i32"),
        m.binary("mul", *(m.read(scale, U32) for scale in scales)),
        *(m.read(transpose, U32) for transpose in transposes),
        m.site(Access("16", 16, _READ)),
    )
    registers.load(0, i.target)


def _wgmma(m: Machine, i: Instruction) -> None:
    m.require(i, "sm_90a")
    step = i.choice("mma_async fence commit_group wait_group")
    if step == "mma_async":
        _multiply(m, i)
    else:
        m.call("void", f"kfemu_wgmma_{step}", *(m.read(n, U32) for n in i.operands), m.site())


def overwriters(statements: Sequence[Statement]) -> list[Instruction]:
    """What writes a register of A before the wait, within one asm statement.

    operands.py follows the registers that a statement only reads.
    """
    found: list[Instruction] = []
    held: set[str] = set()
    written: set[str] = set()
    is_plain = True
    for i in statements:
        if not isinstance(i, Instruction) or not i.operands:
            continue
        if i.opcode != "wgmma":
            targets = set(elements(i.target))
            written |= targets
            is_plain &= i.opcode != "bra" or not held
            found += [i] * bool(targets & held)
        elif i.has("mma_async") and i.sources[0].startswith("{"):
            held.update(elements(i.sources[0]))
        elif i.has("wait_group"):
            is_plain &= i.target == "0"
            held = set() if is_plain else held
    if held & written and not (found and is_plain):
        raise UnsupportedError("an asm statement that writes a wgmma's A, and leaves it in flight")
    return found


RULES = [
    Rule("wgmma", f"mma_async fence commit_group wait_group {PRODUCT_MODIFIERS} {_SHAPES}", _wgmma)
]
