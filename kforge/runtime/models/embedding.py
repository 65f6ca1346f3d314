"""Texts to vectors."""

from __future__ import annotations

import ctypes as c
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from .interface import Handle, Interface, ModelError, whole_number
from .tokenizer import utf8

# Between calls, Ctrl-C is seen, and other threads get their turn.
_TEXTS_AT_ONCE = 32


def embed(
    interface: Interface, model: Handle, texts: Iterable[str], max_tokens: int | None
) -> NDArray[np.float32]:
    if not interface.has("model_embed"):
        raise ModelError('this model does not embed texts\n  fix: use one with task = "embed"')
    if max_tokens == 0:
        raise ModelError("max_tokens must be above 0, or None")
    most = whole_number("max_tokens", max_tokens or 0, 63)
    encoded = [utf8(text) for text in texts]
    with interface.lock:
        model.require_open()
        rows = np.empty((len(encoded), interface.call("model_embedding_size", model)), np.float32)
    for start in range(0, len(encoded), _TEXTS_AT_ONCE):
        some = encoded[start : start + _TEXTS_AT_ONCE]
        starts, sizes = (c.c_char_p * len(some))(*some), (c.c_int64 * len(some))(*map(len, some))
        to = rows[start:].ctypes.data
        with interface.lock:
            model.require_open()
            interface.call("model_embed", model, starts, sizes, len(some), most, to)
    return rows
