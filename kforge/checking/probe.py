"""A CPU kernel's instrumented build, as a rig. Its runtime is in kforge/checking/instrument."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

from kforge.checking.cases import Case, Theme
from kforge.checking.plan import FAR_SIZES
from kforge.checking.rig import Buffer, FencedCpu, Rig
from kforge.devices.device import Entry
from kforge.runtime.abi import Context

# A step is an access or a comparison. A run that takes more is cut short, which ends the process.
_STEPS = {
    Theme.DECLARED: 2_000_000,
    Theme.STEERED: 2_000_000,
    Theme.LARGE_TEAM: 2_000_000,
    Theme.VAST: 300_000,
}
_USUAL_STEPS = 800_000
_STEPS_TO_MEASURE = 6_000_000

_Listener = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p)
_lasting = cache(str.encode)  # The runtime keeps the pointer.


def is_probe(library: ctypes.CDLL) -> bool:
    return hasattr(library, "kfprobe_call")


class Probe(Rig):
    is_instrumented, gives_results = True, False

    def __init__(
        self, library: ctypes.CDLL, on_stop: Callable[[str | None], None], *, few_pages: bool
    ) -> None:
        """`on_stop` gets the fault, or None if the run was cut short. It must not return."""
        super().__init__(FencedCpu())
        self.needs_own_pages = not few_pages
        self._library, self._calls, self._most_steps = library, 0, 0
        self._listener = _Listener(
            lambda cut, message: on_stop(None if cut else message.decode(errors="replace"))
        )
        library.kfprobe_on_stop(self._listener)
        library.kfprobe_steps.restype = c_int64
        library.kfprobe_has_own_threads.restype = ctypes.c_bool

    @property
    def steps(self) -> int:
        """Of the last call."""
        return int(self._library.kfprobe_steps())

    @property
    def has_own_threads(self) -> bool:
        return bool(self._library.kfprobe_has_own_threads())

    def lend(self, buffer: Buffer, name: str, *, written: bool) -> None:
        place = c_void_p(buffer.address), c_size_t(buffer.size)
        self._library.kfprobe_lend(*place, written, _lasting(name))

    def begin(self, case: Case, turn: int, *, whole: bool = False) -> None:
        measures = case.theme == Theme.FAR and case.number % len(FAR_SIZES) < 2
        self._most_steps = _STEPS_TO_MEASURE if measures else _STEPS.get(case.theme, _USUAL_STEPS)

    def call(self, entry: Entry, context: Context, arguments: Any) -> int:
        self._calls += 1
        call = entry, ctypes.byref(context), arguments
        return int(self._library.kfprobe_call(*call, self._calls, c_int64(self._most_steps)))
