"""The emulator's instruments: thread orders, races in global memory, and sampled launches."""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_void_p
from functools import cache

import numpy as np

from kforge.checking.cases import HEAVY, Case, Theme
from kforge.checking.rig import Buffer, Rig
from kforge.checking.space import elements
from kforge.checking.storage import Array
from kforge.contract.contract import Contract
from kforge.devices.emulated import Emulator

_WHOLE, _SAMPLED = 0, 1

# Steps, of about one access each: beyond the first a launch is sampled, and at the second it stops.
_UNBOUNDED = (2**63 - 1, 2**63 - 1)
_LARGE = (4_000_000, 200_000_000)
_STEPS = {
    Theme.CROSSED: (1_500_000, 8_000_000),
    Theme.FAR: (1_000_000, 12_000_000),
    Theme.STEERED: (3_000_000, 30_000_000),
    Theme.VAST: (200_000, 1_000_000),
}

_lasting = cache(str.encode)  # The emulator keeps the pointer.


class EmulatedRig(Rig):
    """Without a `contract` it runs calls whole, and does not watch global memory."""

    def __init__(self, library: ctypes.CDLL, contract: Contract | None = None) -> None:
        super().__init__(Emulator(library))
        self._library, self._contract = library, contract
        self.is_instrumented = self.needs_own_pages = contract is not None

    def lend(self, buffer: Buffer, name: str, *, written: bool) -> None:
        if self._contract:
            self._library.kfemu_lend(c_void_p(buffer.start), written, _lasting(name))

    def begin(self, case: Case, turn: int, *, whole: bool = False) -> None:
        self._library.kfemu_set_order(turn % 2)
        super().begin(case, turn)
        if self._contract:
            is_large = case.theme == Theme.DECLARED or elements(self._contract, case.sizes) > HEAVY
            steps, most = _STEPS.get(case.theme, _LARGE if is_large else _UNBOUNDED)
            limits = c_int64(most if whole else steps), c_int64(most)
            self._library.kfemu_begin_call(c_void_p(self.device.stream), *limits)

    def finished_ranges(self) -> Array | None:
        if not self._contract:
            return None
        ranges, count = c_void_p(), c_int64()
        extent = self._library.kfemu_extent(ctypes.byref(ranges), ctypes.byref(count))
        data = ctypes.string_at(ranges, 16 * count.value) if extent == _SAMPLED else b""
        return None if extent == _WHOLE else np.frombuffer(data, np.int64).reshape(-1, 2)

    def another_stream_is_busy(self) -> bool:
        stream = c_void_p(self.device.stream)
        return bool(self._contract and self._library.kfemu_is_busy_besides(stream))

    def has_told_multiprocessors(self) -> bool:
        tell = getattr(self._library, "kfemu_was_asked_for_multiprocessors", None)
        return bool(tell and tell())

    def end(self) -> None:
        if self._contract:
            self._library.kfemu_end_call()
        super().end()
