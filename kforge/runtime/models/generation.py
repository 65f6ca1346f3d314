"""Continues texts, several at a time."""

from __future__ import annotations

import ctypes as c
import math
import secrets
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from .interface import (
    INTERRUPTED,
    Handle,
    Interface,
    ModelError,
    ModelTypeError,
    one_or_more,
    token_array,
    whole_number,
    wrong_type,
)
from .tokenizer import Tokenizer, utf8

Stop = Literal["steps", "eos", "context", "string"]


@dataclass(frozen=True)
class Completion:
    text: str
    tokens: tuple[int, ...]  # all that were generated, even those of a stop string
    stop: Stop


class Options(TypedDict, total=False):
    """The keywords of `Model.generate`. `Settings` has their defaults."""

    temperature: float
    top_k: int
    top_p: float
    seed: int | None
    stop: str | Iterable[str] | None
    ignore_eos: bool
    together: int


@dataclass(frozen=True)
class Settings:
    steps: int
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    seed: int | None = None
    stop: tuple[bytes, ...] = ()
    ignore_eos: bool = False
    together: int = 16

    @classmethod
    def of(cls, steps: int, options: Options) -> Settings:
        known = Options.__annotations__
        if unknown := [name for name in options if name not in known]:
            raise ModelTypeError(
                f"there is no keyword {unknown[0]!r}\n  fix: use steps, stream, {', '.join(known)}"
            )
        stop = options.get("stop")
        stops = () if stop is None else tuple(map(utf8, one_or_more("stop", stop)))
        given: dict[str, Any] = {**options, "stop": stops}
        return cls(steps, **given)

    def __post_init__(self) -> None:
        whole_number("steps", self.steps, 63)
        whole_number("top_k", self.top_k, 63)
        whole_number("seed", self.seed or 0, 64)
        if not whole_number("together", self.together, 31):
            raise ModelError("together must be 1 or more")
        for name, value in ("temperature", self.temperature), ("top_p", self.top_p):
            if not isinstance(value, Real):
                raise wrong_type(name, "a number", value)
        if not (self.temperature >= 0 and math.isfinite(self.temperature)):
            raise ModelError(f"temperature must be 0 or more, not {self.temperature}")
        if not 0 < self.top_p <= 1:
            raise ModelError(f"top_p must be above 0 and at most 1, not {self.top_p}")
        if not all(stop and b"\0" not in stop for stop in self.stop):
            raise ModelError("a stop string must not be empty, nor hold a zero byte")


class Decoder:
    """Gives each text a sequence of its own, so streams and threads cannot disturb each other."""

    def __init__(self, interface: Interface, model: Handle, context: int) -> None:
        self._c, self._model, self._context = interface, model, context

    def logits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        self._require_room(tokens)
        info = (c.c_int64 * 4)()
        with self._c.lock:
            sequence = self._prefill(tokens, 0)
            self._c.call("model_info", sequence, info)
            row = (c.c_float * info[0]).from_address(self._c.call("model_logits", sequence))
            return np.array(row)

    def run(
        self, prompts: Sequence[Sequence[int]], tokenizer: Tokenizer, settings: Settings, new: bool
    ) -> Iterator[tuple[int, str | Completion]]:
        """With each prompt's number: pieces of its continuation, and then the whole.

        A continuation that is `new` starts a text, as a reply does.
        """
        for number, prompt in enumerate(prompts):
            self._require_room(prompt, f"prompt {number}" if len(prompts) > 1 else "the prompt")
        return self._run(deque(enumerate(prompts)), tokenizer, settings, new)

    def _run(
        self,
        waiting: deque[tuple[int, Sequence[int]]],
        tokenizer: Tokenizer,
        settings: Settings,
        new: bool,
    ) -> Iterator[tuple[int, str | Completion]]:
        if not settings.steps:
            yield from ((number, Completion("", (), "steps")) for number, _ in waiting)
            return
        active: dict[int, _Text] = {}
        try:
            while waiting or active:
                with self._c.lock:
                    if waiting and len(active) < settings.together:
                        number, prompt = waiting.popleft()
                        sequence = self._prefill(prompt, settings.steps)
                        # The last token is never fed back, so it needs no room.
                        room = self._longest() - len(prompt) + 1
                        active[number] = _Text(self._c, sequence, tokenizer, settings, room, new)
                        stepped = [number]
                    else:
                        self._step(list(active.values()))
                        stepped = list(active)
                    pieces = {number: active[number].choose() for number in stepped}
                for number, piece in pieces.items():
                    if piece:
                        yield number, piece
                    if completion := active[number].completion:
                        active.pop(number).sequence.close()
                        yield number, completion
        finally:
            for text in active.values():
                text.sequence.close()

    def _longest(self) -> int:
        if not self._c.has("model_step"):
            raise ModelError(
                'this model does not generate text\n  fix: use one with task = "generate"'
            )
        self._model.require_open()
        longest: int = self._c.call("model_longest_context", self._model)
        return min(longest, self._context or longest)

    def _require_room(self, tokens: Sequence[int], what: str = "the text") -> None:
        if not len(tokens):
            raise ModelError(f"{what} has no tokens")
        with self._c.lock:
            if len(tokens) > (longest := self._longest()):
                raise ModelError(
                    f"{what} is too long: it has {len(tokens)} tokens,"
                    f" and the model's context holds {longest}"
                )

    def _prefill(self, prompt: Sequence[int], steps: int) -> Handle:
        tokens, context = token_array(prompt), min(len(prompt) + steps, self._longest())
        sequence = Handle(self._c, "model_free", "model_new_sequence", self._model, context)
        raised: list[BaseException] = []
        next(watcher := _watch_signals(raised))
        try:
            interrupted = INTERRUPTED(watcher.send)
            self._c.call("model_step_until", sequence, tokens, len(tokens), interrupted, None)
        except ModelError as error:
            sequence.close()
            raise raised.pop() if raised else error from None
        return sequence

    def _step(self, texts: Sequence[_Text]) -> None:
        self._model.require_open()
        sequences = (c.c_void_p * len(texts))(*(text.sequence.address for text in texts))
        tokens = token_array(text.tokens[-1] for text in texts)
        self._c.call("model_step_together", sequences, tokens, len(texts))


def _watch_signals(raised: list[BaseException]) -> Generator[int, object, None]:
    """Lets Python's signal handlers run when C asks, and keeps what they raise.

    A function would not do: a handler runs as it starts, before its `try`.
    """
    try:
        while True:
            yield 0
    except GeneratorExit:
        raise
    except BaseException as error:
        raised.append(error)
    yield 1


class _Text:
    """One continuation, while it grows."""

    def __init__(
        self,
        interface: Interface,
        sequence: Handle,
        tokenizer: Tokenizer,
        settings: Settings,
        room: int,
        new: bool,
    ) -> None:
        self.sequence = sequence
        self.tokens: list[int] = []
        self.completion: Completion | None = None
        self._call, self._tokenizer, self._settings = interface.call, tokenizer, settings
        self._room, self._at_start = room, new
        self._pieces: list[str] = []
        self._random = c.c_uint64(secrets.randbits(64) if settings.seed is None else settings.seed)
        stops = settings.stop
        array = (c.c_char_p * len(stops))(*stops)
        self._builder = Handle(interface, "text_free", "text_new", array, len(stops))

    def choose(self) -> str:
        """Takes the next token, and returns the text that has become certain."""
        settings = self._settings
        sampling = settings.temperature, settings.top_k, settings.top_p, c.byref(self._random)
        self.tokens.append(token := self._call("model_sample_top_k", self.sequence, *sampling))
        stop, piece, size = self._stop_after(token), self._piece(token), c.c_int64()
        added = self._call("text_add", self._builder, piece, len(piece), bool(stop), c.byref(size))
        self._pieces.append(c.string_at(added, size.value).decode())
        if stop := "string" if self._call("text_stopped", self._builder) else stop:
            self.completion = Completion("".join(self._pieces), tuple(self.tokens), stop)
        return self._pieces[-1]

    def _stop_after(self, token: int) -> Stop | None:
        if not self._settings.ignore_eos and self._call("model_ends_text", self.sequence, token):
            return "eos"
        if len(self.tokens) == self._settings.steps:
            return "steps"
        return "context" if len(self.tokens) == self._room else None

    def _piece(self, token: int) -> bytes:
        piece = self._tokenizer.piece(token)
        if self._at_start and piece:
            self._at_start = False
            # Some tokenizers put a space before a text, and take it away again.
            if not self._tokenizer.decode([token]).startswith(piece.decode(errors="replace")):
                return piece.removeprefix(b" ")
        return piece
