"""PTX's bulk and tensor copies, its tensor maps, and the stores that an mbarrier counts."""

from kforge.emulator.retarget.ir import Value, split_commas
from kforge.emulator.retarget.ptx.barriers import ORDERS, SHARED, mbarrier_site
from kforge.emulator.retarget.ptx.machine import Machine, Rule, i32
from kforge.emulator.retarget.ptx.memory import is_shared, pointer_in, updated
from kforge.emulator.retarget.ptx.syntax import U32, Instruction, Type, elements
from kforge.emulator.retarget.tables import Access, Flag

# In the order of their enumerations in runtime/bulk.cc and runtime/tensor_map.cc.
_UPDATES = "replace add min max inc dec and or xor"
_FIELDS = (
    "global_address rank box_dim global_dim global_stride element_stride elemtype "
    "interleave_layout swizzle_mode fill_mode"
)
# As CUtensorMapDataType numbers them.
_TYPES = {"u32": 2, "b32": 2, "s32": 3, "u64": 4, "b64": 4, "s64": 5}
_TYPES |= {"f16": 6, "f32": 7, "f64": 8, "bf16": 9}
_SPACES = f"global {SHARED}"
_COUNTED = "mbarrier::complete_tx::bytes"
_NO_MULTICAST = -1
_WHOLE_WARP = -1


def _position(i: Instruction, words: str, default: str | None = None) -> Value:
    return i32(words.split().index(i.choice(words, default)))


def _data_sites(m: Machine, i: Instruction) -> tuple[Value, Value]:
    """Of the write and of the read."""
    write = Flag.WRITE | Flag.ASYNC_PROXY | (Flag.READ | Flag.ATOMIC if i.has("reduce") else 0)
    read = Flag.READ | Flag.COPIES | Flag.ASYNC_PROXY
    return m.site(Access(flags=write)), m.site(Access(flags=read))


def _delivery(m: Machine, i: Instruction, operands: tuple[str, ...]) -> tuple[Value, Value]:
    """The mbarrier, and the mask of the blocks that get the copy."""
    ranks = i32(_NO_MULTICAST)
    if i.has("multicast::cluster"):
        ranks = m.resize(m.read(operands[1], Type("b", 16)), "i32")
    return pointer_in(m, operands[0], shared=True), ranks


def _copy_bytes(m: Machine, i: Instruction, to_shared: bool, from_shared: bool) -> None:
    target, source, size = i.operands[:3]
    ends = pointer_in(m, target, to_shared), pointer_in(m, source, from_shared), m.read(size, U32)
    type_ = _TYPES[f"{i.type.kind}{i.type.bits}"] if i.has("reduce") else 0
    effect = _position(i, _UPDATES, "replace"), i32(type_)
    if to_shared:
        delivery = *_delivery(m, i, i.operands[3:]), i32(from_shared)
        sites = *_data_sites(m, i), mbarrier_site(m)
        m.call("void", "kfemu_bulk_load", *ends, *delivery, *effect, *sites)
    else:
        m.call("void", "kfemu_bulk_store", *ends, *effect, *_data_sites(m, i))


def _box(m: Machine, operand: str) -> tuple[Value, Value, Value]:
    """The map, the rank and the corner in "[map, {x, y}]"."""
    tensor_map, corner = split_commas(operand[1:-1])
    coordinates = [m.resize(m.read(each, U32), "i32") for each in elements(corner)]
    stored = m.scratch(4 * len(coordinates))
    m.do(f"store {m.join(coordinates)}, {stored}, align 4")
    return pointer_in(m, tensor_map, shared=False), i32(len(coordinates)), stored


def _copy_box(m: Machine, i: Instruction, to_shared: bool) -> None:
    tile, box = i.operands[:2] if to_shared else i.operands[1::-1]
    ends = pointer_in(m, tile, shared=True), *_box(m, box)
    sites, map_site = _data_sites(m, i), m.site(Access(flags=Flag.READ))
    if to_shared:
        delivery = _delivery(m, i, i.operands[2:])
        m.call("void", "kfemu_tensor_load", *ends, *delivery, *sites, mbarrier_site(m), map_site)
    else:
        update = _position(i, _UPDATES, "replace")
        m.call("void", "kfemu_tensor_store", *ends, update, *sites, map_site)


def _bulk(m: Machine, i: Instruction) -> None:
    m.require(i, "sm_90")
    if i.has("commit_group"):
        m.call("void", "kfemu_commit_bulk")
    elif i.has("wait_group"):
        m.call("void", "kfemu_await_bulk", m.read(i.target, U32), i32(i.has("read")))
    elif not i.has("prefetch"):
        to_shared, from_shared = (
            each != "global" for each in i.modifiers if each in _SPACES.split()
        )
        if i.has("tensor"):
            _copy_box(m, i, to_shared)
        else:
            _copy_bytes(m, i, to_shared, from_shared)


def _tensor_map(m: Machine, i: Instruction) -> None:
    m.require(i, "sm_90")
    if i.has("replace"):
        *dimension, value = i.sources
        m.call(
            "void",
            "kfemu_replace_in_map",
            pointer_in(m, i.target, is_shared(i)),
            _position(i, _FIELDS),
            m.read(dimension[0] if dimension else "0", U32),
            m.resize(m.read(value, i.type), "i64"),
            m.site(Access(flags=Flag.WRITE)),
        )
        return
    ends = pointer_in(m, i.target, shared=False), pointer_in(m, i.sources[0], shared=True)
    m.call("void", "kfemu_sync_warp", i32(_WHOLE_WARP), m.site())
    sites = m.site(Access(flags=Flag.WRITE)), m.site(Access(flags=Flag.READ))
    m.call("void", "kfemu_publish_map", *ends, *sites)
    m.call("void", "kfemu_sync_warp", i32(_WHOLE_WARP), m.site())


def _store_and_signal(m: Machine, i: Instruction) -> None:
    """st.async and red.async."""
    m.require(i, "sm_90")
    target, source, barrier = i.operands
    value = m.join([m.read(each, i.type) for each in elements(source)])
    size = int(value.type[1:]) // 8
    flags = Flag.WRITE | (Flag.READ | Flag.ATOMIC if i.opcode == "red" else 0)
    pointers = (pointer_in(m, each, is_shared(i)) for each in (target, barrier))
    sites = m.site(Access(str(size), size, flags)), mbarrier_site(m)
    pointer = m.call("ptr", "kfemu_access_signalling", *pointers, *sites)
    if i.opcode == "red":
        value = updated(m, i, m.emit(value.type, f"load {value.type}, {pointer}"), [value])
    m.do(f"store {value}, {pointer}")


_BULK = (
    f"reduce async bulk tensor 1d 2d 3d 4d 5d tile {_SPACES} {_COUNTED} bulk_group {_UPDATES} "
    "noftz multicast::cluster cta_group::1 L2::cache_hint prefetch L2 commit_group wait_group read"
)
_MAPS = f"replace tile b1024 {_FIELDS} cp_fenceproxy tensormap::generic sync aligned"

RULES = [
    Rule("cp", _BULK, _bulk),
    Rule("tensormap", f"{_MAPS} {_SPACES} {ORDERS}", _tensor_map),
    Rule("st red", f"async weak v2 v4 {_COUNTED} {_UPDATES} {SHARED} {ORDERS}", _store_and_signal),
]
