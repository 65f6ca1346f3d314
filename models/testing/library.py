"""A model's C interface, through ctypes."""

import ctypes as c
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from models.testing.checkpoint import Array

_PROTOTYPES: dict[str, tuple[Any, list[Any]]] = {
    "model_error": (c.c_char_p, []),
    "model_load": (c.c_void_p, [c.c_char_p, c.c_void_p]),
    "model_free": (None, [c.c_void_p]),
    "model_info": (c.c_int32, [c.c_void_p, c.c_void_p]),
    "model_step": (c.c_int32, [c.c_void_p, c.c_void_p, c.c_int64]),
    "model_logits": (c.c_void_p, [c.c_void_p]),
    "model_sample": (c.c_int32, [c.c_void_p, c.c_float, c.c_float, c.c_void_p]),
    "model_reset": (c.c_int32, [c.c_void_p]),
    "model_new_sequence": (c.c_void_p, [c.c_void_p, c.c_int64]),
    "model_step_together": (c.c_int32, [c.c_void_p, c.c_void_p, c.c_int64]),
    "tokenizer_load": (c.c_void_p, [c.c_char_p]),
    "tokenizer_free": (None, [c.c_void_p]),
    "tokenizer_encode": (c.c_int64, [c.c_void_p, c.c_char_p, c.c_int64, c.c_void_p, c.c_int64]),
    "tokenizer_piece": (c.c_void_p, [c.c_void_p, c.c_int32, c.c_void_p]),
}


class ModelError(Exception):
    """A call failed; the text is the library's."""


class _Options(c.Structure):
    _fields_ = (
        ("size", c.c_uint32),
        ("cpu_threads", c.c_int32),
        ("cuda_device", c.c_int32),
        ("context", c.c_int64),
        ("quantize", c.c_char_p),
    )


class Library:
    def __init__(self, path: Path) -> None:
        self._library = c.CDLL(str(path.absolute()))
        for name, (result, arguments) in _PROTOTYPES.items():
            if function := getattr(self._library, "kf_" + name, None):
                function.restype, function.argtypes = result, arguments

    def call(self, name: str, *arguments: Any) -> Any:
        function = getattr(self._library, "kf_" + name)
        result = function(*arguments)
        if function.restype and result in (None, -1):
            raise ModelError(self._library.kf_model_error().decode(errors="replace"))
        return result

    @contextmanager
    def model(
        self, path: Path, context: int = 0, threads: int = 0, quantize: str | None = None
    ) -> Iterator["Model"]:
        options = _Options(c.sizeof(_Options), threads, 0, context, quantize and quantize.encode())
        handle = self.call("model_load", bytes(path), c.byref(options))
        try:
            yield Model(self, handle)
        finally:
            self.call("model_free", handle)

    @contextmanager
    def tokenizer(self, path: Path) -> Iterator["Tokenizer"]:
        handle = self.call("tokenizer_load", bytes(path))
        try:
            yield Tokenizer(self, handle)
        finally:
            self.call("tokenizer_free", handle)


class Model:
    def __init__(self, library: Library, handle: int) -> None:
        self._library, self._call, self._handle = library, library.call, handle
        info = (c.c_int64 * 4)()
        self._call("model_info", handle, info)
        self.vocabulary: int = info[0]
        self.context: int = info[1]

    def feed(self, tokens: Sequence[int]) -> None:
        self._call("model_step", self._handle, (c.c_int32 * len(tokens))(*tokens), len(tokens))

    def likeliest(self) -> int:
        return self.samples(1, 0, 1, 0)[0]

    def step(self, tokens: Sequence[int]) -> Array:
        """Appends the tokens, and returns the logits after the last."""
        self.feed(tokens)
        return self.logits()

    def logits(self) -> Array:
        address = self._call("model_logits", self._handle)
        return np.array((c.c_float * self.vocabulary).from_address(address), np.float32)

    def samples(self, count: int, temperature: float, top_p: float, seed: int) -> list[int]:
        """Independent draws of the next token."""
        state = c.c_uint64(seed)
        arguments = (self._handle, temperature, top_p, c.byref(state))
        return [self._call("model_sample", *arguments) for _ in range(count)]

    @contextmanager
    def sequences(self, count: int) -> Iterator[list["Model"]]:
        """Models for more texts, on the same weights."""
        with ExitStack() as stack:
            handles = []
            for _ in range(count):
                handles.append(self._call("model_new_sequence", self._handle, 0))
                stack.callback(self._call, "model_free", handles[-1])
            yield [Model(self._library, handle) for handle in handles]

    def step_together(self, models: Sequence["Model"], tokens: Sequence[int]) -> list[Array]:
        handles = (c.c_void_p * len(models))(*(model._handle for model in models))
        self._call("model_step_together", handles, (c.c_int32 * len(tokens))(*tokens), len(models))
        return [model.logits() for model in models]

    def reset(self) -> None:
        self._call("model_reset", self._handle)


class Tokenizer:
    def __init__(self, library: Library, handle: int) -> None:
        self._call, self._handle = library.call, handle

    def encode(self, text: str) -> list[int]:
        data = text.encode()
        count = self._call("tokenizer_encode", self._handle, data, len(data), None, 0)
        tokens = (c.c_int32 * count)()
        self._call("tokenizer_encode", self._handle, data, len(data), tokens, count)
        return list(tokens)

    def piece(self, token: int) -> bytes:
        size = c.c_int64()
        address = self._call("tokenizer_piece", self._handle, token, c.byref(size))
        return c.string_at(address, size.value)
