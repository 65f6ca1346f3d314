"""A model's C interface, for ctypes."""

from __future__ import annotations

import ctypes as c
import operator
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from ..abi import read_manifest
from ..errors import LoadError
from ..library import open_library

Quantization = Literal["q8_0", "q4_0"]

_POINTER, _TEXT, _I32, _I64 = c.c_void_p, c.c_char_p, c.c_int32, c.c_int64

# Without `kf_`: the result, then the parameters. A library has only those of its task.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "model_error": (_TEXT,),
    "model_load": (_POINTER, _TEXT, _POINTER),
    "model_free": (None, _POINTER),
    "model_entry_points": (_TEXT,),
    "model_embedding_size": (_I64, _POINTER),
    "model_embed": (_I32, _POINTER, _POINTER, _POINTER, _I64, _I64, _POINTER),
    "model_info": (_I32, _POINTER, _POINTER),
    "model_step": (_I32, _POINTER, _POINTER, _I64),
    "model_logits": (_POINTER, _POINTER),
    "model_reset": (_I32, _POINTER),
    "tokenizer_load": (_POINTER, _TEXT),
    "tokenizer_free": (None, _POINTER),
    "tokenizer_encode": (_I64, _POINTER, _TEXT, _I64, _POINTER, _I64),
    "tokenizer_encode_bare": (_I64, _POINTER, _TEXT, _I64, _POINTER, _I64),
    "tokenizer_decode": (_I64, _POINTER, _POINTER, _I64, _POINTER, _I64),
    "tokenizer_piece": (_POINTER, _POINTER, _I32, _POINTER),
}


class ModelError(ValueError):
    """The model refused a checkpoint or a call, or its device failed."""


class Options(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("cpu_threads", _I32),
        ("cuda_device", _I32),
        ("context", _I64),
        ("quantize", _TEXT),
        ("ignored_settings", _TEXT),
    )


class Interface:
    def __init__(self, path: Path) -> None:
        try:
            self.code = open_library(path)
            if not self.has("model_load"):
                raise ValueError("it is not a model's library; kforge.load takes kernels")
            self.manifest = read_manifest(self.code)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise LoadError(f"cannot load {path}: {reason}") from None
        self._functions = {
            name: c.CFUNCTYPE(*types)((f"kf_{name}", self.code))
            for name, types in _PROTOTYPES.items()
            if self.has(name)
        }

    def has(self, name: str) -> bool:
        return hasattr(self.code, f"kf_{name}")

    def call(self, name: str, *arguments: Any) -> Any:
        """Raises what a failed call has to say."""
        if not (function := self._functions.get(name)):
            raise ModelError(
                f"this model's library has no kf_{name}\n"
                "  fix: use a model whose `task` gives that, built by this version of kforge"
            )
        result = function(*arguments)
        if function.restype and result in (None, -1):
            raise ModelError(self._functions["model_error"]().decode(errors="replace"))
        return result


class Handle:
    """An object of the library, which is freed by `close`, or when nothing refers to it."""

    def __init__(self, interface: Interface, free: str, create: str, *arguments: Any) -> None:
        self._address = _POINTER(interface.call(create, *arguments))
        self.close = weakref.finalize(self, interface.call, free, self._address)
        self.close.atexit = False  # Another thread may be using it still.

    @property
    def _as_parameter_(self) -> c.c_void_p:
        return self._address if self.close.alive else _POINTER()


def whole_number(name: str, value: int, bits: int) -> int:
    """Refuses what ctypes would silently wrap around."""
    if not 0 <= (number := operator.index(value)) < 2**bits:
        raise ModelError(f"{name} must be from 0 to {2**bits - 1}, not {number}")
    return number


def token_array(tokens: Iterable[int]) -> c.Array[c.c_int32]:
    if isinstance(tokens, str | bytes):
        raise TypeError("expected tokens, not text\n  fix: pass model.tokenizer.encode(text)")
    numbers = [whole_number("a token", token, 31) for token in tokens]
    return (_I32 * len(numbers))(*numbers)
