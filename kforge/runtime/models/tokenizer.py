"""Text to tokens, and back."""

from __future__ import annotations

import ctypes as c
import os
from collections.abc import Iterable
from pathlib import Path

from .interface import Handle, Interface, ModelTypeError, token_array, whole_number


def utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise ModelTypeError(f"expected a string, not {type(text).__name__}")
    return text.encode(errors="surrogatepass")  # The library says where it is not UTF-8.


class Tokenizer:
    """Gives the tokens that Hugging Face's `tokenizers` gives. Threads may share it."""

    def __init__(self, interface: Interface, folder: Path) -> None:
        self._call = interface.call
        self._handle = Handle(interface, "tokenizer_free", "tokenizer_load", os.fsencode(folder))

    def encode(self, text: str, *, bare: bool = False) -> list[int]:
        """With the tokens that go around a text, such as BOS, unless `bare`. It never truncates."""
        data, function = utf8(text), "tokenizer_encode_bare" if bare else "tokenizer_encode"
        count, tokens = len(data) + 8, (c.c_int32 * 0)()
        while count > len(tokens):
            tokens = (c.c_int32 * count)()
            count = self._call(function, self._handle, data, len(data), tokens, count)
        return list(tokens[:count])

    def decode(self, ids: Iterable[int]) -> str:
        """The text of these tokens, without the special ones."""
        tokens = token_array(ids)
        size, text = 8 * len(tokens) + 8, c.create_string_buffer(0)
        while size > len(text):
            text = c.create_string_buffer(size)
            size = self._call("tokenizer_decode", self._handle, tokens, len(tokens), text, size)
        return text.raw[:size].decode()

    def piece(self, token: int) -> bytes:
        """What the token adds to a text. That may be part of a character, or nothing."""
        size, token = c.c_int64(), whole_number("a token", token, 31)
        address = self._call("tokenizer_piece", self._handle, token, c.byref(size))
        return c.string_at(address, size.value)
