"""PTX on integers, bits and predicates."""

from kforge.emulator.retarget.ir import Value
from kforge.emulator.retarget.ptx.machine import Machine, Rule, i32
from kforge.emulator.retarget.ptx.syntax import (
    PRED,
    U32,
    Instruction,
    Type,
    elements,
    unsupported_instruction,
)

# In the order of LaneOperation, in runtime/arithmetic.cc.
_LANEWISE = [
    "vadd",
    "vsub",
    "vavrg",
    "vabsdiff",
    "vmin",
    "vmax",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
]
_FALSE = Value("i1", "false")


def _sources(m: Machine, i: Instruction) -> list[Value]:
    if i.type.lanes != 1:
        raise unsupported_instruction(i.mnemonic)
    return [m.read(source, i.type) for source in i.sources]


def _sign(i: Instruction) -> str:
    return "s" if i.type.signed else "u"


def _move(m: Machine, i: Instruction) -> None:
    targets, sources = elements(i.target), elements(i.sources[0])
    part = i.type if len(sources) == 1 else Type("b", i.type.bits // len(sources))
    value = m.join([m.read(source, part) for source in sources])
    for target, piece in zip(targets, m.split(value, len(targets)), strict=True):
        m.write(target, piece)


def _select(m: Machine, i: Instruction) -> None:
    yes, no, condition = i.sources
    m.write(i.target, m.select(m.read(condition, PRED), m.read(yes, i.type), m.read(no, i.type)))


def _sum(m: Machine, i: Instruction, opcode: str, left: Value, right: Value) -> None:
    """Writes a sum or difference, taking and leaving the carry as `i` says."""
    if i.has("sat"):
        m.write(i.target, m.call(left.type, f"llvm.s{opcode}.sat", left, right))
        return
    wide = f"i{2 * int(left.type[1:])}"
    total = m.binary(opcode, m.resize(left, wide), m.resize(right, wide))
    if i.opcode.endswith("c"):
        total = m.binary(opcode, total, m.resize(m.read("carry", PRED), wide))
    low, high = m.split(total, 2)
    if i.has("cc"):
        m.write("carry", m.resize(high, "i1"))
    m.write(i.target, low)


def _add(m: Machine, i: Instruction) -> None:
    left, right = _sources(m, i)
    _sum(m, i, i.opcode[:3], left, right)


def _multiply(m: Machine, i: Instruction) -> None:
    wide = f"i{2 * i.type.bits}"
    factors = [m.read(source, i.type) for source in i.sources[:2]]
    if i.opcode.endswith("24"):
        factors = [m.resize(factor, "i24") for factor in factors]
    product = m.binary("mul", *(m.resize(factor, wide, i.type.signed) for factor in factors))
    if not i.has("wide"):
        product = m.split(product, 2)[i.choice("lo hi") == "hi"]
    if i.opcode.startswith("mul"):
        m.write(i.target, product)
    else:
        _sum(m, i, "add", product, m.read(i.sources[2], Type("b", int(product.type[1:]))))


def _simple(m: Machine, i: Instruction) -> None:
    a, *others = _sources(m, i)
    match i.opcode:
        case "and" | "or" | "xor":
            result = m.binary(i.opcode, a, others[0])
        case "div" | "rem":
            result = m.binary(_sign(i) + i.opcode, a, others[0])
        case "min" | "max":
            result = m.call(a.type, f"llvm.{_sign(i)}{i.opcode}", a, others[0])
        case "not":
            result = m.binary("xor", a, -1)
        case "neg":
            result = m.binary("mul", a, -1)
        case "abs":
            result = m.call(a.type, "llvm.abs", a, _FALSE)
        case "clz":
            result = m.call(a.type, "llvm.ctlz", a, _FALSE)
        case "popc":
            result = m.call(a.type, "llvm.ctpop", a)
        case "brev":
            result = m.call(a.type, "llvm.bitreverse", a)
        case "sad":
            high, low = (
                m.call(a.type, f"llvm.{_sign(i)}{f}", a, others[0]) for f in ("max", "min")
            )
            result = m.binary("add", m.binary("sub", high, low), others[1])
        case _:
            result = m.call("i32", f"kfemu_{i.opcode}", a, *others, pure=True)
    m.write(i.target, result)


def _shift(m: Machine, i: Instruction) -> None:
    wide = f"i{2 * i.type.bits}"
    value = m.resize(m.read(i.sources[0], i.type), wide, i.type.signed)
    count = m.call("i32", "llvm.umin", m.read(i.sources[1], U32), i32(i.type.bits))
    opcode = "shl" if i.opcode == "shl" else "ashr" if i.type.signed else "lshr"
    m.write(i.target, m.resize(m.binary(opcode, value, m.resize(count, wide)), i.type.register))


def _bit_count(m: Machine, i: Instruction, count: Value) -> Value:
    if i.has("clamp"):
        return m.call("i32", "llvm.umin", count, i32(32))
    return m.binary("and", count, 31)


def _funnel_shift(m: Machine, i: Instruction) -> None:
    low, high, count = _sources(m, i)
    count = _bit_count(m, i, count)
    shifted = m.binary("shl" if i.has("l") else "lshr", m.join([low, high]), m.resize(count, "i64"))
    m.write(i.target, m.split(shifted, 2)[i.has("l")])


def _find_bit(m: Machine, i: Instruction) -> None:
    (value,) = _sources(m, i)
    if i.type.signed:
        value = m.binary("xor", value, m.binary("ashr", value, i.type.bits - 1))
    found = m.resize(m.call(value.type, "llvm.ctlz", value, _FALSE), "i32")
    if not i.has("shiftamt"):
        found = m.binary("sub", i32(i.type.bits - 1), found)
    m.write(i.target, m.select(m.binary("icmp ne", value, 0), found, -1))


def _bit_field(m: Machine, i: Instruction) -> None:
    words = [m.resize(m.read(source, i.type), "i64") for source in i.sources[:-2]]
    bounds = [m.read(source, U32) for source in i.sources[-2:]]
    format_ = [i32(i.type.bits), i32(i.type.signed)] if i.opcode == "bfe" else []
    result = m.call("i64", f"kfemu_{i.opcode}", *words, *bounds, *format_, pure=True)
    m.write(i.target, m.resize(result, i.type.register))


def _bit_mask(m: Machine, i: Instruction) -> None:
    bounds = [_bit_count(m, i, source) for source in _sources(m, i)]
    mask = m.call("i64", "kfemu_bfi", Value("i64", "-1"), Value("i64", "0"), *bounds, pure=True)
    m.write(i.target, m.resize(mask, "i32"))


def _dot(m: Machine, i: Instruction) -> None:
    a, b, total = _sources(m, i)
    if i.has("hi"):
        b = m.binary("lshr", b, 16)
    count, signs = i32(int(i.opcode[2])), [i32(type_.signed) for type_ in i.types]
    m.write(i.target, m.call("i32", "kfemu_dot", a, b, total, count, *signs, pure=True))


def _lanewise(m: Machine, i: Instruction) -> None:
    if len(set(i.types)) != 1:
        raise unsupported_instruction(i.mnemonic)
    name = i.choice("eq ne lt le gt ge") if i.opcode.startswith("vset") else i.opcode[:-1]
    options = [_LANEWISE.index(name), int(i.opcode[-1]), i.type.signed, i.has("sat"), i.has("add")]
    m.write(
        i.target, m.call("i32", "kfemu_lanewise", *map(i32, options), *_sources(m, i), pure=True)
    )


# These move bits, whatever their type.
TYPELESS_RULES = [Rule("mov", "", _move), Rule("selp", "", _select)]

RULES = [
    Rule("add sub addc subc", "cc sat", _add),
    Rule("mul mad madc", "lo hi wide cc", _multiply),
    Rule("mul24 mad24", "lo", _multiply),
    Rule("and or xor not neg abs div rem min max clz popc brev sad prmt lop3 fns", "", _simple),
    Rule("shl shr", "", _shift),
    Rule("shf", "l r clamp wrap", _funnel_shift),
    Rule("bfind", "shiftamt", _find_bit),
    Rule("bfe bfi", "", _bit_field),
    Rule("bmsk", "clamp wrap", _bit_mask),
    Rule("dp4a dp2a", "lo hi", _dot),
    Rule(
        " ".join(f"{name}{count}" for name in [*_LANEWISE[:6], "vset"] for count in (2, 4)),
        "sat add eq ne lt le gt ge",
        _lanewise,
    ),
]
