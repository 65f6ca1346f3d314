"""A model's C interface, for ctypes."""

from __future__ import annotations

import ctypes as c
import operator
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from ..abi import read_manifest
from ..errors import LoadError
from ..library import open_library

Quantization = Literal["q8_0", "q4_0"]
_T = TypeVar("_T")

_POINTER, _TEXT, _I32, _I64 = c.c_void_p, c.c_char_p, c.c_int32, c.c_int64
INTERRUPTED = c.CFUNCTYPE(_I32, _POINTER)

# Without `kf_`: the result, then the parameters. A library has only those of its task.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "model_error": (_TEXT,),
    "model_load": (_POINTER, _TEXT, _POINTER),
    "model_free": (None, _POINTER),
    "model_entry_points": (_TEXT,),
    "model_embedding_size": (_I64, _POINTER),
    "model_embed": (_I32, _POINTER, _POINTER, _POINTER, _I64, _I64, _POINTER),
    "model_info": (_I32, _POINTER, _POINTER),
    "model_step_until": (_I32, _POINTER, _POINTER, _I64, INTERRUPTED, _POINTER),
    "model_step_together": (_I32, _POINTER, _POINTER, _I64),
    "model_logits": (_POINTER, _POINTER),
    "model_sample_top_k": (_I32, _POINTER, c.c_float, _I64, c.c_float, _POINTER),
    "model_ends_text": (_I32, _POINTER, _I32),
    "model_longest_context": (_I64, _POINTER),
    "model_new_sequence": (_POINTER, _POINTER, _I64),
    "text_new": (_POINTER, _POINTER, _I64),
    "text_free": (None, _POINTER),
    "text_add": (_POINTER, _POINTER, _TEXT, _I64, _I32, _POINTER),
    "text_stopped": (_I32, _POINTER),
    "tokenizer_load": (_POINTER, _TEXT),
    "tokenizer_free": (None, _POINTER),
    "tokenizer_encode": (_I64, _POINTER, _TEXT, _I64, _POINTER, _I64),
    "tokenizer_encode_bare": (_I64, _POINTER, _TEXT, _I64, _POINTER, _I64),
    "tokenizer_decode": (_I64, _POINTER, _POINTER, _I64, _POINTER, _I64),
    "tokenizer_piece": (_POINTER, _POINTER, _I32, _POINTER),
}


class ModelError(ValueError):
    """The model refused a checkpoint or a call, or its device failed."""


class ModelTypeError(ModelError, TypeError):
    """An argument is missing, unknown, or of the wrong kind."""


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
    """Each loaded model has one, whose `lock` stands around any use of the device."""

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
        self.lock = threading.RLock()
        self._garbage: deque[tuple[str, int]] = deque()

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

    def free(self, name: str, address: int) -> None:
        """The collector calls this on any thread, so it never waits: the next call catches up."""
        self._garbage.append((name, address))
        if self.lock.acquire(blocking=False):
            try:
                while self._garbage:
                    self.call(*self._garbage.popleft())
            finally:
                self.lock.release()


class Handle:
    """An object of the library, which is freed by `close`, or when nothing refers to it."""

    def __init__(self, interface: Interface, free: str, create: str, *arguments: Any) -> None:
        self.address: int = interface.call(create, *arguments)
        self.close = weakref.finalize(self, interface.free, free, self.address)
        self.close.atexit = False  # Another thread may be using it still.

    def require_open(self) -> None:
        if not self.close.alive:
            raise ModelError("the model is closed")

    @property
    def _as_parameter_(self) -> c.c_void_p:
        return _POINTER(self.address if self.close.alive else None)


def wrong_type(name: str, wanted: str, value: object) -> ModelTypeError:
    return ModelTypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def listed(name: str, values: Iterable[_T], wanted: str = "a list") -> list[_T]:
    """Reads an iterator once, and refuses what would give its letters, bytes or keys."""
    if isinstance(values, str | bytes | Mapping):
        raise wrong_type(name, wanted, values)
    try:
        items = iter(values)
    except TypeError:
        raise wrong_type(name, wanted, values) from None
    return list(items)


def one_or_more(name: str, texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else listed(name, texts, "a string or a list")


def whole_number(name: str, value: int, bits: int) -> int:
    """Refuses what ctypes would silently wrap around."""
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(name, "a whole number", value) from None
    if not 0 <= number < 2**bits:
        raise ModelError(f"{name} must be from 0 to {2**bits - 1}, not {number}")
    return number


def token_array(tokens: Iterable[int]) -> c.Array[c.c_int32]:
    if isinstance(tokens, str | bytes):
        raise ModelTypeError("expected tokens, not text\n  fix: pass model.tokenizer.encode(text)")
    numbers = [whole_number("a token", token, 31) for token in listed("tokens", tokens)]
    return (_I32 * len(numbers))(*numbers)
