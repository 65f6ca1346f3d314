"""Linux's Landlock, which limits the files that a thread and its children may open."""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_PR_SET_NO_NEW_PRIVS = 38

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE

# Version 1 cannot allow a rename between folders, which ordinary tools need.
_RIGHTS_BY_VERSION = {2: (1 << 14) - 1, 3: (1 << 15) - 1}

_libc = ctypes.CDLL(None, use_errno=True)
_quick = ctypes.PyDLL(None, use_errno=True)  # keeps the GIL: giving it up costs more than the call


class Landlock:
    def __init__(self, readable: Iterable[str], writable: Iterable[str]) -> None:
        """These paths are open to every command."""
        version = _libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
        self._all = _RIGHTS_BY_VERSION.get(min(version, 3), 0)
        self.available = bool(self._all)
        grants = [*((path, _READ) for path in readable), *((path, self._all) for path in writable)]
        # Python lists the real folder of a script to import the declared modules beside it.
        grants.append(("/", _READ_DIR))
        self._common = [_rule(path, rights) for path, rights in grants if os.path.exists(path)]

    def ruleset(self, files: Iterable[str], trees: Iterable[str], writable: str) -> int:
        """A descriptor for `restrict`, which the caller closes."""
        handled = struct.pack("Q", self._all)
        ruleset = _checked(_quick.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(8), 0))
        try:
            for _, rule in self._common:
                _add(ruleset, rule)
            for path in files:
                descriptor = os.open(path, os.O_PATH)
                _add(ruleset, struct.pack("=Qi", _READ & _FOR_FILES, descriptor))
                os.close(descriptor)
            grants = [*((path, _READ) for path in trees if os.path.exists(path))]
            for path, rights in [*grants, (writable, self._all)]:
                descriptor, rule = _rule(path, rights)
                _add(ruleset, rule)
                os.close(descriptor)
        except OSError:
            os.close(ruleset)
            raise
        return ruleset


def restrict(ruleset: int) -> None:
    """Restrict the calling thread for good. Other threads stay free."""
    _checked(_quick.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_quick.syscall(_RESTRICT_SELF, ruleset, 0))


def _rule(path: str, rights: int) -> tuple[int, bytes]:
    descriptor = os.open(path, os.O_PATH)
    is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
    return descriptor, struct.pack("=Qi", rights if is_folder else rights & _FOR_FILES, descriptor)


def _add(ruleset: int, rule: bytes) -> None:
    _checked(_quick.syscall(_ADD_RULE, ruleset, 1, rule, 0))


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot set up the sandbox: {os.strerror(number)}")
    return result
