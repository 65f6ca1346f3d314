"""A model's library, with a checkpoint's weights."""

from __future__ import annotations

import ctypes as c
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .interface import (
    Handle,
    Interface,
    ModelError,
    Options,
    Quantization,
    token_array,
    whole_number,
)
from .tokenizer import Tokenizer


class Model:
    """Threads may share it, and take turns at the device.

    Args:
      threads: the most CPU threads to use; 0 means one for each usable CPU.
      context: the most tokens of one text; 0 means all that the model takes.
      quantize: converts the matrices as they load.
      ignore_settings: those of config.json that are known to change no result.
    """

    def __init__(
        self,
        library: str | os.PathLike[str],
        checkpoint: str | os.PathLike[str] | None,
        *,
        threads: int = 0,
        cuda_device: int = 0,
        context: int = 0,
        quantize: Quantization | None = None,
        ignore_settings: Sequence[str] = (),
    ) -> None:
        self._c = Interface(Path(library))
        if checkpoint is None:
            raise ModelError(
                f"{library} holds no weights\n"
                "  fix: pass checkpoint=FOLDER, or load the label of a model that has a checkpoint"
            )
        if not (path := Path(checkpoint).expanduser().absolute()).exists():
            raise ModelError(f"{checkpoint}: no such file or folder")
        self.folder = path if path.is_dir() else path.parent
        self.manifest: dict[str, Any] = self._c.manifest
        ignored = [ignore_settings] if isinstance(ignore_settings, str) else ignore_settings
        options = Options(
            c.sizeof(Options),
            whole_number("threads", threads, 31),
            whole_number("cuda_device", cuda_device, 31),
            whole_number("context", context, 63),
            None if quantize is None else quantize.encode(),
            ",".join(ignored).encode(),
        )
        self._lock = threading.RLock()
        self._handle = Handle(
            self._c, "model_free", "model_load", os.fsencode(path), c.byref(options)
        )
        # Read now, as the folder may change. Only what needs a tokenizer fails for want of one.
        self._tokenizer: Tokenizer | str
        try:
            self._tokenizer = Tokenizer(self._c, self.folder)
        except ModelError as error:
            self._tokenizer = str(error)

    @property
    def tokenizer(self) -> Tokenizer:
        if isinstance(self._tokenizer, str):
            raise ModelError(self._tokenizer)
        return self._tokenizer

    def logits(self, ids: Iterable[int]) -> NDArray[np.float32]:
        """Those for the token after `ids`, which start a text of their own."""
        tokens, info = token_array(ids), (c.c_int64 * 4)()
        with self._turn() as model:
            self._c.call("model_reset", model)
            self._c.call("model_step", model, tokens, len(tokens))
            self._c.call("model_info", model, info)
            return np.array((c.c_float * info[0]).from_address(self._c.call("model_logits", model)))

    def close(self) -> None:
        """Frees the weights now, not when nothing refers to the model any more."""
        with self._lock:
            self._handle.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<kforge model of {self.folder}>"

    @contextmanager
    def _turn(self) -> Iterator[Handle]:
        """Stands around any use of the device."""
        with self._lock:
            if not self._handle.close.alive:
                raise ModelError("the model is closed")
            yield self._handle
