"""PTX's loads, stores and atomics. Cache hints change no result, and are accepted as such."""

import re

from kforge.emulator.retarget.ir import Value
from kforge.emulator.retarget.ptx import floats
from kforge.emulator.retarget.ptx.machine import Machine, Rule, i32
from kforge.emulator.retarget.ptx.syntax import (
    U32,
    U64,
    Instruction,
    elements,
    unsupported_instruction,
)
from kforge.emulator.retarget.tables import Access, Fence, Flag, Space

_SPACES = "global shared shared::cta shared::cluster local const"
_ORDERS = "weak volatile relaxed acquire release acq_rel sc cta cluster gpu sys gl"
_HINTS = (
    "nc ca cg cs lu cv wb wt L1 L2 L1::evict_normal L1::evict_unchanged L1::evict_first "
    "L1::evict_last L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last "
    "L2::64B L2::128B L2::256B L2::cache_hint"
)
_ACCESS = f"{_SPACES} {_ORDERS} {_HINTS} v2 v4 v8"
RESTRICTIONS = "sync_restrict::shared::cta sync_restrict::shared::cluster"
_UPDATES = "add and or xor min max inc dec exch cas"
_SPACE_NUMBERS = {
    "global": Space.GLOBAL,
    "const": Space.CONSTANT,
    "shared": Space.SHARED,
    "local": Space.LOCAL,
}


def is_shared(i: Instruction) -> bool:
    return bool(i.choice("shared shared::cta shared::cluster", ""))


def generic_address(m: Machine, operand: str, shared: bool) -> Value:
    if shared:
        return m.call("i64", "kfemu_shared_address", m.read(operand, U32), pure=True)
    return m.read(operand, U64)


def pointer_in(m: Machine, operand: str, shared: bool) -> Value:
    """The pointer in "[base+offset]"."""
    base, *offsets = re.sub(r"(?<!\+)-", "+-", operand.strip("[]")).split("+")
    address = generic_address(m, base, shared)
    for offset in offsets:
        address = m.binary("add", address, m.resize(m.read(offset, U32), "i64", signed=True))
    return m.cast("inttoptr", address, "ptr")


def _elements_at(m: Machine, i: Instruction, operand: str, flags: Flag) -> list[Value]:
    """Checks the access, which must be aligned to its whole size, and points at each element."""
    count = int(i.choice("v2 v4 v8", "v1")[1:])
    width = i.type.bits * i.type.lanes // 8
    if i.choice("relaxed acquire release acq_rel", ""):
        flags |= Flag.ATOMIC | (Flag.RELEASES if i.choice("release acq_rel", "") else 0)
    if flags & Flag.READ and (flags & Flag.ATOMIC or i.has("volatile") or i.has("cv")):
        flags |= Flag.POLLS | (Flag.ACQUIRES if i.has("acquire") or i.has("acq_rel") else 0)
    access = Access(str(count * width), count * width, flags)
    start = m.call("ptr", access.check, pointer_in(m, operand, is_shared(i)), m.site(access))
    return [m.emit("ptr", f"getelementptr i8, {start}, i64 {n * width}") for n in range(count)]


def _load(m: Machine, i: Instruction) -> None:
    pointers = _elements_at(m, i, i.sources[0], Flag.READ)
    for target, pointer in zip(elements(i.target), pointers, strict=True):
        value = m.emit(i.type.register, f"load {i.type.register}, {pointer}")
        m.write(target, value, i.type.signed)


def _store(m: Machine, i: Instruction) -> None:
    pointers = _elements_at(m, i, i.target, Flag.WRITE)
    for source, pointer in zip(elements(i.sources[0]), pointers, strict=True):
        m.do(f"store {m.read(source, i.type)}, {pointer}")


def updated(m: Machine, i: Instruction, old: Value, operands: list[Value]) -> Value:
    update, value = i.choice(_UPDATES), operands[0]
    if update == "exch":
        return value
    if update == "cas":
        return m.select(m.binary("icmp eq", old, value), operands[1], old)
    if i.type.is_float:
        if update != "add":
            raise unsupported_instruction(i.mnemonic)
        pairs = zip(m.split(old, i.type.lanes), m.split(value, i.type.lanes), strict=True)
        sums = [m.binary("fadd", *(floats.decode(m, x, i.type) for x in pair)) for pair in pairs]
        return m.join([floats.encode(m, total, i.type) for total in sums])
    if update in ("min", "max"):
        return m.call(old.type, f"llvm.{'s' if i.type.signed else 'u'}{update}", old, value)
    if update == "inc":
        return m.select(m.binary("icmp ult", old, value), m.binary("add", old, 1), 0)
    if update == "dec":
        less = m.binary("sub", old, 1)
        return m.select(m.binary("icmp ult", less, value), less, value)
    return m.binary(update, old, value)


def _atomic(m: Machine, i: Instruction) -> None:
    """No other thread runs between the load and the store."""
    address, *sources = i.sources if i.opcode == "atom" else i.operands
    sources = sources[: 2 if i.has("cas") else 1]
    flags = Flag.ATOMIC | Flag.WRITE | Flag.READ | (Flag.SWAPS if i.has("cas") else 0)
    flags |= Flag.MAY_BE_UNSET if i.has("exch") else 0
    for n, pointer in enumerate(_elements_at(m, i, address, flags)):
        old = m.emit(i.type.register, f"load {i.type.register}, {pointer}")
        operands = [m.read(elements(source)[n], i.type) for source in sources]
        m.do(f"store {updated(m, i, old, operands)}, {pointer}")
        if i.opcode == "atom":
            m.write(elements(i.target)[n], old)


def _convert_address(m: Machine, i: Instruction) -> None:
    m.write(i.target, generic_address(m, i.sources[0], is_shared(i) and not i.has("to")))


def _test_space(m: Machine, i: Instruction) -> None:
    if i.has("shared::cluster"):
        m.write(i.target, m.call("i32", "kfemu_is_cluster_shared", m.read(i.sources[0], U64)))
        return
    space = m.call("i64", "kfemu_space_of", m.read(i.sources[0], U64))
    wanted = _SPACE_NUMBERS[i.choice(_SPACES).removesuffix("::cta")]
    m.write(i.target, m.binary("icmp eq", space, int(wanted)))


def _copy_later(m: Machine, i: Instruction) -> None:
    step = i.choice("commit_group wait_group wait_all", "")
    if step in ("commit_group", "wait_all"):
        m.call("void", "kfemu_commit_copies")
    if step.startswith("wait"):
        m.call("void", "kfemu_await_copies", m.read(i.target if i.operands else "0", U32))
    if not step:
        target, source, size, *filled = i.operands[: -1 if i.has("L2::cache_hint") else None]
        m.call(
            "void",
            "kfemu_queue_copy",
            pointer_in(m, target, shared=True),
            pointer_in(m, source, shared=False),
            m.read(size, U32),
            m.read(filled[0] if filled else size, U32),
            m.site(Access(flags=Flag.WRITE | Flag.NEEDS_NO_FENCE)),
            m.site(Access(flags=Flag.READ)),
        )


def _fence(m: Machine, i: Instruction) -> None:
    m.call("void", "kfemu_fence", i32(Fence.of(i.modifiers)))


def _make_policy(m: Machine, i: Instruction) -> None:
    m.write(i.target, m.read("0", U64))


def _nothing(m: Machine, i: Instruction) -> None:
    """These change only how long things take."""


RULES = [
    Rule("ld ldu", _ACCESS, _load),
    Rule("st", _ACCESS, _store),
    Rule("atom red", f"{_ACCESS} {_UPDATES} noftz", _atomic),
    Rule("cvta", f"to param {_SPACES}", _convert_address),
    Rule("isspacep", _SPACES, _test_space),
    Rule("cp", f"async commit_group wait_group wait_all {_SPACES} {_HINTS}", _copy_later),
    Rule("membar fence", f"{_ACCESS} {RESTRICTIONS}", _fence),
    Rule("createpolicy", f"fractional range {_HINTS} L2::evict_unchanged", _make_policy),
    Rule("prefetch prefetchu", f"{_ACCESS} tensormap param", _nothing),
    Rule("nanosleep", "", _nothing),
]
