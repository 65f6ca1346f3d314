"""PTX's mbarriers and clusters, and the fences between its proxies."""

from kforge.emulator.retarget.ir import Value
from kforge.emulator.retarget.ptx.machine import Machine, Rule, i32
from kforge.emulator.retarget.ptx.memory import RESTRICTIONS, generic_address, is_shared, pointer_in
from kforge.emulator.retarget.ptx.syntax import U32, U64, Instruction
from kforge.emulator.retarget.tables import Access, Fence, Flag

ORDERS = "relaxed acquire release acq_rel cta cluster gpu sys"
SHARED = "shared shared::cta shared::cluster"
_STEPS = "init inval arrive arrive_drop test_wait try_wait pending_count expect_tx complete_tx"
_NEED_HOPPER = "try_wait expect_tx complete_tx shared::cluster"
_ARRIVALS_IN_STATE = 32  # where they start, in what Mbarrier::Arrive returns


def mbarrier_site(m: Machine, flags: Flag = Flag.READ) -> Value:
    return m.site(Access("8", 8, flags))


def _ordering(i: Instruction) -> Value:
    """Unlike a fence's, the scope is the block unless the instruction names another."""
    flags = Fence(0) if i.has("relaxed") else Fence.RELEASING | Fence.ACQUIRING
    return i32(flags | (Fence.BEYOND_BLOCK if i.choice("cluster gpu sys", "") else 0))


def _mbarrier(m: Machine, i: Instruction) -> None:
    m.require(i, "sm_90" if i.choice(_NEED_HOPPER, "") else "sm_80")
    step = i.choice(_STEPS)
    if step == "pending_count":
        m.write(i.target, m.binary("lshr", m.read(i.sources[0], U64), _ARRIVALS_IN_STATE))
        return
    has_result = not i.target.startswith("[")
    address, *rest = i.sources if has_result else i.operands
    pointer, numbers = pointer_in(m, address, is_shared(i)), [m.read(each, U32) for each in rest]
    site = mbarrier_site(m, Flag.WRITE if step == "init" else Flag.READ)
    order = _ordering(i)
    if step.startswith("arrive"):
        count, size = (
            (i32(1), numbers[0]) if i.has("expect_tx") else ([*numbers, i32(1)][0], i32(0))
        )
        manner = i32(step == "arrive_drop"), i32(not i.has("noComplete")), order
        state = m.call("i64", "kfemu_mbarrier_arrive", pointer, count, size, *manner, site)
        m.write(i.target if has_result else "_", state)
    elif step.endswith("wait"):  # A state's lowest bit is its parity.
        m.write(i.target, m.call("i32", "kfemu_mbarrier_test", pointer, numbers[0], order, site))
    else:
        m.call("void", f"kfemu_mbarrier_{step}", pointer, *numbers, site)


def _hand_over_copies(m: Machine, i: Instruction) -> None:
    pointer = pointer_in(m, i.target, is_shared(i))
    m.call("void", "kfemu_hand_over_copies", pointer, i32(i.has("noinc")), mbarrier_site(m))


def _cluster_barrier(m: Machine, i: Instruction) -> None:
    m.require(i, "sm_90")
    if i.choice("arrive wait") == "wait":
        m.call("void", "kfemu_cluster_wait", m.site())
    else:
        m.call("void", "kfemu_cluster_arrive", i32(i.has("relaxed")), m.site())


def _map_address(m: Machine, i: Instruction) -> None:
    m.require(i, "sm_90")
    address, rank = generic_address(m, i.sources[0], is_shared(i)), m.read(i.sources[1], U32)
    m.write(i.target, m.call("i64", "kfemu_map_shared", address, rank, m.site()))


def _rank_of_address(m: Machine, i: Instruction) -> None:
    m.require(i, "sm_90")
    address = generic_address(m, i.sources[0], is_shared(i))
    m.write(i.target, m.call("i32", "kfemu_rank_of", address, m.site()))


def _proxy_fence(m: Machine, i: Instruction) -> None:
    if i.has("tensormap::generic") and i.has("acquire"):
        m.call("void", "kfemu_acquire_map", pointer_in(m, i.target, shared=False))
    elif i.choice("async async::generic", ""):
        m.call("void", "kfemu_fence_proxy", i32(Fence.of(i.modifiers)))
    elif i.has("mbarrier_init"):
        m.call("void", "kfemu_fence_mbarrier_init")


def _set_register_limit(m: Machine, i: Instruction) -> None:
    """Registers are not counted."""
    m.require(i, f"sm_{max(m.arch.number, 90)}{m.arch.suffix or 'a'}")


_PROXIES = f"proxy alias async async::generic tensormap::generic mbarrier_init {RESTRICTIONS}"

RULES = [
    Rule("mbarrier", f"{_STEPS} parity noComplete {ORDERS} {SHARED}", _mbarrier),
    Rule("cp", f"async mbarrier arrive noinc {SHARED}", _hand_over_copies),
    Rule("barrier", f"arrive wait aligned {ORDERS}", _cluster_barrier),
    Rule("mapa", "shared::cluster", _map_address),
    Rule("getctarank", "shared::cluster", _rank_of_address),
    Rule("fence membar", f"{_PROXIES} {ORDERS} {SHARED} global", _proxy_fence),
    Rule("setmaxnreg", "inc dec sync aligned", _set_register_limit),
]
