"""Each NVVM intrinsic as the PTX that it stands for, so that both have one implementation."""

import re

from kforge.emulator.retarget import ir
from kforge.emulator.retarget.ptx.fragments import BITS, Shape
from kforge.emulator.retarget.ptx.syntax import UnsupportedError, unsupported_instruction
from kforge.emulator.retarget.ptx.wmma import fragment_of

_TYPES = {
    "f": "f32",
    "d": "f64",
    "h": "f16",
    "s": "s16",
    "us": "u16",
    "i": "s32",
    "ui": "u32",
    "ll": "s64",
    "ull": "u64",
}
_LLVM_TYPES = {"i16": "16", "i32": "32", "i64": "64", "float": "32", "double": "64"}
_ROUNDINGS = {"floor": "rmi", "ceil": "rpi", "trunc": "rzi", "round": "rni"}
_FLOAT = r"(f|d|f16|f16x2|bf16|bf16x2|f32|f64)"

# $0 is the result, if there is one, and the arguments follow. A bare opcode takes all, in order.
_SPELLINGS = {
    r"read\.ptx\.sreg\.(clock64|globaltimer)": r"mov.u64 $0, %\1",
    r"read\.ptx\.sreg\.warpsize": "mov.u32 $0, WARP_SZ",
    r"read\.ptx\.sreg\.lanemask\.(\w+)": r"mov.u32 $0, %lanemask_\1",
    r"read\.ptx\.sreg\.cluster\.([\w.]+)": r"mov.u32 $0, %cluster_\1",
    r"is_explicit_cluster": "mov.pred $0, %is_explicit_cluster",
    r"read\.ptx\.sreg\.([\w.]+)": r"mov.u32 $0, %\1",
    r"barrier0": "bar.sync 0",
    r"barrier\.cta\.sync\.aligned\.(?:all|count)|bar\.sync|barrier\.n|barrier": "bar.sync",
    r"barrier\.cta\.sync\.(?:all|count)|barrier\.sync(?:\.cnt)?": "barrier.sync",
    r"barrier0\.popc": "setp.ne.u32 p, $1, 0; bar.red.popc.u32 $0, 0, p",
    r"barrier0\.(and|or)": r"setp.ne.u32 p, $1, 0; bar.red.\1.pred $0, 0, p",
    r"barrier\.cta\.red\.popc\.(?:aligned\.)?(?:all|count)": "bar.red.popc.u32",
    r"barrier\.cta\.red\.(and|or)\.(?:aligned\.)?(?:all|count)": r"bar.red.\1.pred",
    r"bar\.warp\.sync|membar\.\w+|fence\.proxy\.async(?:\.global)?": r"\g<0>",
    r"barrier\.cta\.arrive\.aligned\.count": "bar.arrive",
    r"barrier\.cta\.arrive\.count": "barrier.arrive",
    r"barrier\.cluster\.[\w.]+|fence\.sc\.cluster|fence\.mbarrier_init\.[\w.]+": r"\g<0>",
    r"fence\.proxy\.async\.shared_(\w+)": r"fence.proxy.async.shared::\1",
    r"(fence\.proxy\.tensormap)_(generic\.release\.\w+)": r"\1::\2",
    r"(fence\.proxy\.tensormap)_(generic\.acquire\.\w+)": r"\1::\2 [$0], $1",
    r"elect\.sync": "elect.sync $0|$1, $2",
    r"setmaxnreg\.[\w.]+": r"\g<0>",
    r"(mapa|getctarank)(?:\.shared\.cluster)?": r"\1.u64",
    r"isspacep\.shared\.cluster": "isspacep.shared::cluster",
    r"mbarrier\.init(?:\.shared)?": "mbarrier.init.b64 [$0], $1",
    r"mbarrier\.inval(?:\.shared)?": "mbarrier.inval.b64 [$0]",
    r"mbarrier\.arrive(?:\.shared)?": "mbarrier.arrive.b64 $0, [$1]",
    r"mbarrier\.arrive\.drop(?:\.shared)?": "mbarrier.arrive_drop.b64 $0, [$1]",
    r"mbarrier\.test\.wait(?:\.shared)?": "mbarrier.test_wait.b64 $0, [$1], $2",
    r"(cp\.async\.mbarrier\.arrive(?:\.noinc)?)(?:\.shared)?": r"\1.b64 [$0]",
    r"cp\.async\.bulk\.(commit|wait)\.group(\.read)?": r"cp.async.bulk.\1_group\2",
    r"activemask": "activemask.b32",
    r"shfl\.sync\.(\w+)\.[if]32": r"shfl.sync.\1.b32 $0, $2, $3, $4, $1",
    r"shfl\.sync\.(\w+)\.[if]32p": r"shfl.sync.\1.b32 $0|$1, $3, $4, $5, $2",
    r"vote\.ballot\.sync": "vote.sync.ballot.b32 $0, $2, $1",
    r"vote\.(all|any|uni)\.sync": r"vote.sync.\1.pred $0, $2, $1",
    r"match\.any\.sync\.i(\d+)": r"match.any.sync.b\1 $0, $2, $1",
    r"match\.all\.sync\.i(\d+)p": r"match.all.sync.b\1 $0|$1, $3, $2",
    r"redux\.sync\.(add|min|max)": r"redux.sync.\1.s32",
    r"redux\.sync\.u(min|max)": r"redux.sync.\1.u32",
    r"redux\.sync\.(and|or|xor)": r"redux.sync.\1.b32",
    r"isspacep\.(global|shared|local|const)": r"\g<0>",
    r"div\.full(\.ftz)?": r"div.full\1.f32",
    r"griddepcontrol\.wait": r"\g<0>",
    r"griddepcontrol\.launch\.dependents": "griddepcontrol.launch_dependents",
    r"nanosleep": "nanosleep.u32",
    r"prmt|fns": r"\g<0>.b32",
    r"d2i\.lo": "mov.b64 {$0, _}, $1",
    r"d2i\.hi": "mov.b64 {_, $0}, $1",
    r"lohi\.i2d": "mov.b64 $0, {$1, $2}",
    r"idp4a\.(\w)\.(\w)": r"dp4a.\g<1>32.\g<2>32",
    r"ff2(b?f16x2)\.([\w.]+)": r"cvt.\2.\1.f32",
    r"f2(b?f16)\.([\w.]+)": r"cvt.\2.\1.f32",
    r"f2tf32\.([\w.]+)": r"cvt.\1.tf32.f32",
    r"ff\.to\.(e\dm\dx2)\.([\w.]+)": r"cvt.\2.satfinite.\1.f32",
    r"f16x2\.to\.(e\dm\dx2)\.([\w.]+)": r"cvt.\2.satfinite.\1.f16x2",
    r"(e\dm\dx2)\.to\.f16x2\.([\w.]+)": r"cvt.\2.f16x2.\1",
    r"wgmma\.(?:fence|commit_group|wait_group)\.sync\.aligned": r"\g<0>",
    r"cp\.async\.(c[ag]\.shared\.global)\.(\d+)": r"cp.async.\1 [$0], [$1], \2",
    r"cp\.async\.(c[ag]\.shared\.global)\.(\d+)\.s": r"cp.async.\1 [$0], [$1], \2, $2",
    r"cp\.async\.(commit|wait)\.(group|all)": r"cp.async.\1_\2",
}


def ptx_of(function: str, call: ir.Call) -> str:
    if function in ("llvm.trap", "llvm.debugtrap"):
        return "trap"
    if function.startswith("llvm.va_"):
        raise UnsupportedError("variadic device functions")
    if not function.startswith("llvm.nvvm."):
        if function.startswith(("cuda", "__cuda")):
            raise UnsupportedError(f"dynamic parallelism ({function} in a kernel)")
        raise UnsupportedError(f"separate compilation ({function} is defined in another file)")
    name = function.removeprefix("llvm.nvvm.")
    ptx = _listed(name) or _arithmetic(name) or _matrix(name, call) or _atomic(name, call)
    if ptx is None:
        raise unsupported_instruction(name, f"the intrinsic {function}")
    if " " not in ptx:
        count = len(call.arguments) + (call.type != "void")
        ptx += " " + ", ".join(f"${n}" for n in range(count))
    return f".reg .pred p; {ptx}"


def _listed(name: str) -> str | None:
    for pattern, spelling in _SPELLINGS.items():
        if found := re.fullmatch(pattern, name):
            return found.expand(spelling)
    return None


def _arithmetic(name: str) -> str | None:
    if found := re.fullmatch(r"(\w+)2(\w+)\.(r[nzmp])(\.ftz)?", name):
        source, target = _TYPES.get(found[1]), _TYPES.get(found[2])
        if source and target:
            whole = "" if target.startswith("f") else "i"
            return f"cvt.{found[3]}{whole}{found[4] or ''}.{target}.{source}"
    if found := re.fullmatch(r"(mulhi|mul24|sad)\.(u?(?:s|i|ll))", name):
        opcode = {"mulhi": "mul.hi", "mul24": "mul24.lo"}.get(found[1], found[1])
        return f"{opcode}.{_TYPES[found[2]]}"
    if name == "sqrt.f":
        return "sqrt.rn.f32"
    if found := re.fullmatch(
        rf"(\w+)((?:\.(?:r[nzmp]|approx|full|ftz|sat|relu))*)\.{_FLOAT}", name
    ):
        opcode, modifiers, type_ = found[1], found[2], _TYPES.get(found[3], found[3])
        if opcode in _ROUNDINGS or opcode == "saturate":
            return f"cvt.{_ROUNDINGS.get(opcode, 'sat')}{modifiers}.{type_}.{type_}"
        opcode = {"fabs": "abs", "fmin": "min", "fmax": "max"}.get(opcode, opcode)
        return f"{opcode}{modifiers}.{type_}"
    return None


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${n}" for n in range(first, first + count)) + "}"


def _matrix(name: str, call: ir.Call) -> str | None:
    name = re.sub(r"\.p\d$", "", name)
    if found := re.fullmatch(r"(ld|st)matrix\..*\.x(\d)\..*", name):
        count = int(found[2])
        if found[1] == "ld":
            return f"{name} {_registers(0, count)}, [${count}]"
        return f"{name} [$0], {_registers(1, count)}"
    if found := re.fullmatch(r"mma\.(m16n8k\d+)\.row\.col\.(f32\.f32|bf16|tf32)", name):
        factors, third = found[2].replace("f32.f32", "f16"), (len(call.arguments) - 4) // 3
        spans = (0, 4), (4, 2 * third), (4 + 2 * third, third), (4 + 3 * third, 4)
        lists = ", ".join(_registers(*span) for span in spans)
        return f"mma.sync.aligned.{found[1]}.row.col.f32.{factors}.{factors}.f32 {lists}"
    found = re.fullmatch(r"wmma\.(m(\d+)n(\d+)k(\d+))\.(mma|load|store)\.(.*)", name)
    if not found:
        return None
    shape, words = Shape(*map(int, found.group(2, 3, 4))), found[6].split(".")
    types = [word for word in words if word in BITS]
    head = ".".join(["wmma", found[5], found[1], *(w for w in words if w not in (*BITS, "stride"))])
    if found[5] == "mma":
        # It names the sums if the factors are f16, and otherwise the factors.
        sums = "f64" if types[0] == "f64" else "f32" if "f" in types[0] else "s32"
        types = [types[0], "f16", "f16", types[1]] if types[1:] else [sums, *types, *types, sums]
        counts = [fragment_of(shape, *each).registers for each in zip("dabc", types, strict=True)]
        operands = [_registers(sum(counts[:n]), count) for n, count in enumerate(counts)]
    else:
        count = fragment_of(shape, words[0], types[0]).registers
        loaded, stored = [_registers(0, count), f"[${count}]"], ["[$0]", _registers(1, count)]
        operands = loaded if found[5] == "load" else stored
        operands += [f"${count + 1}"] if "stride" in words else []
    return f"{head}.{'.'.join(types)} {', '.join(operands)}"


def _atomic(name: str, call: ir.Call) -> str | None:
    found = re.match(r"atomic\.(\w+)\.gen\.([if])\.(?:cta|sys)\b", name)
    if not found or call.type not in _LLVM_TYPES:
        return None
    # The intrinsic does not say whether min and max are signed; the GPU's backend takes them so.
    kind = "f" if found[2] == "f" else "s" if found[1] in ("min", "max") else "u"
    values = ", ".join(f"${n}" for n in range(2, len(call.arguments) + 1))
    return f"atom.{found[1]}.{kind}{_LLVM_TYPES[call.type]} $0, [$1], {values}"
