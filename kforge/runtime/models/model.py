"""A model's library, with a checkpoint's weights."""

from __future__ import annotations

import ctypes as c
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from . import embedding, interface
from .chat import CHAT_FORM, ChatTemplate, Message
from .entry_points import EntryPoint, entry_points
from .generation import Completion, Decoder, Options, Settings
from .interface import (
    Handle,
    Interface,
    ModelError,
    Quantization,
    listed,
    one_or_more,
    whole_number,
)
from .tokenizer import Tokenizer

if TYPE_CHECKING:
    from typing import Unpack

Chat = Sequence[Message]
Text = str | list[str] | Iterator[str] | Iterator[tuple[int, str]]

# By the function of the library that they need.
_METHODS = {"model_step": {"logits", "generate", "complete", "chat"}, "model_embed": {"embed"}}


class ChatOptions(Options, total=False):
    tools: Sequence[Message] | None
    variables: Mapping[str, Any] | None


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
        ignored = one_or_more("ignore_settings", ignore_settings)
        # Each text gets state of its own size, so only declared entry points need the model's.
        is_idle = self._c.has("model_step") and self._c.call("model_entry_points") == b"[]"
        whole_number("context", context, 63)
        options = interface.Options(
            c.sizeof(interface.Options),
            whole_number("threads", threads, 31),
            whole_number("cuda_device", cuda_device, 31),
            1 if is_idle else context,
            None if quantize is None else str(quantize).encode(),
            ",".join(ignored).encode(),
        )
        self._handle = Handle(
            self._c, "model_free", "model_load", os.fsencode(path), c.byref(options)
        )
        self._decoder = Decoder(self._c, self._handle, context)
        self.entry_points = entry_points(self._c, self._handle)
        # One may take the name of a method that this model's task does not give.
        for function, methods in _METHODS.items():
            for name in () if self._c.has(function) else methods & self.entry_points.keys():
                setattr(self, name, self.entry_points[name])
        # Read now, as the folder may change. Only what needs a tokenizer fails for want of one.
        self._template = ChatTemplate(self.folder)
        self._tokenizer: Tokenizer | str = (
            'this model takes no text\n  fix: use one with task = "generate" or "embed"'
        )
        try:
            if self._c.has("tokenizer_load"):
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
        return self._decoder.logits(interface.token_array(ids)[:])

    @overload
    def generate(
        self,
        prompt: str,
        steps: int = ...,
        *,
        stream: Literal[False] = False,
        **options: Unpack[Options],
    ) -> str: ...
    @overload
    def generate(
        self,
        prompt: list[str] | tuple[str, ...],
        steps: int = ...,
        *,
        stream: Literal[False] = False,
        **options: Unpack[Options],
    ) -> list[str]: ...
    @overload
    def generate(
        self, prompt: str, steps: int = ..., *, stream: Literal[True], **options: Unpack[Options]
    ) -> Iterator[str]: ...
    @overload
    def generate(
        self,
        prompt: list[str] | tuple[str, ...],
        steps: int = ...,
        *,
        stream: Literal[True],
        **options: Unpack[Options],
    ) -> Iterator[tuple[int, str]]: ...
    def generate(
        self,
        prompt: str | Sequence[str],
        steps: int = 128,
        *,
        stream: bool = False,
        **options: Unpack[Options],
    ) -> Text:
        """The continuation of a prompt, of at most `steps` tokens, or a list of each prompt's.

        With `stream` it gives pieces of text, or for a list (the prompt's index, a piece).
        """
        tokens = [self.tokenizer.encode(each) for each in one_or_more("prompt", prompt)]
        events = self._decoder.run(tokens, self.tokenizer, Settings.of(steps, options), new=False)
        return _as_text(events, isinstance(prompt, str), stream)

    def complete(
        self, prompts: Sequence[str | Sequence[int]], steps: int = 128, **options: Unpack[Options]
    ) -> list[Completion]:
        """As `generate` of a list, with the tokens, and why each ended. Prompts may be tokens."""
        tokens = [
            self.tokenizer.encode(each) if isinstance(each, str) else interface.token_array(each)[:]
            for each in listed("prompts", prompts)
        ]
        return _completions(
            self._decoder.run(tokens, self.tokenizer, Settings.of(steps, options), new=False)
        )

    @overload
    def chat(
        self,
        messages: Chat,
        steps: int = ...,
        *,
        stream: Literal[False] = False,
        **options: Unpack[ChatOptions],
    ) -> str: ...
    @overload
    def chat(
        self,
        messages: Sequence[Chat],
        steps: int = ...,
        *,
        stream: Literal[False] = False,
        **options: Unpack[ChatOptions],
    ) -> list[str]: ...
    @overload
    def chat(
        self,
        messages: Chat,
        steps: int = ...,
        *,
        stream: Literal[True],
        **options: Unpack[ChatOptions],
    ) -> Iterator[str]: ...
    @overload
    def chat(
        self,
        messages: Sequence[Chat],
        steps: int = ...,
        *,
        stream: Literal[True],
        **options: Unpack[ChatOptions],
    ) -> Iterator[tuple[int, str]]: ...
    def chat(
        self,
        messages: Chat | Sequence[Chat],
        steps: int = 1024,
        *,
        stream: bool = False,
        tools: Sequence[Message] | None = None,
        variables: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Text:
        """The reply to a chat, or a list of each chat's. Otherwise it is as `generate`."""
        given: list[Any] = listed("a chat", messages, CHAT_FORM)
        is_one = not (given and all(isinstance(each, list | tuple) for each in given))
        chats: list[Chat] = [given] if is_one else given
        prompts = (self.chat_prompt(chat, tools=tools, variables=variables) for chat in chats)
        # The template writes any BOS itself.
        tokens = [self.tokenizer.encode(prompt, bare=True) for prompt in prompts]
        events = self._decoder.run(tokens, self.tokenizer, Settings.of(steps, options), new=True)
        return _as_text(events, is_one, stream)

    def chat_prompt(
        self,
        messages: Chat,
        *,
        tools: Sequence[Message] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """What the checkpoint's template makes of a chat. `variables` are more for the template."""
        return self._template.render(messages, tools, variables or {})

    def embed(
        self, texts: str | Iterable[str], *, max_tokens: int | None = None
    ) -> NDArray[np.float32]:
        """A row for each text, or for a string a vector, pooled as the checkpoint says.

        Each text is cut to `max_tokens`, by default the length that the checkpoint names.
        """
        rows = embedding.embed(self._c, self._handle, one_or_more("texts", texts), max_tokens)
        return rows.reshape(-1) if isinstance(texts, str) else rows

    def __getattr__(self, name: str) -> EntryPoint:
        """The entry points that the model declares are its methods too."""
        declared: dict[str, EntryPoint] = vars(self).get("entry_points", {})
        if name not in declared:
            hint = f"; its entry points are {', '.join(declared)}" if declared else ""
            raise AttributeError(f"the model has no attribute {name!r}{hint}")
        return declared[name]

    def close(self) -> None:
        """Frees the weights now, not when nothing refers to the model any more."""
        with self._c.lock:
            self._handle.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<kforge model of {self.folder}>"


def _completions(events: Iterator[tuple[int, str | Completion]]) -> list[Completion]:
    found = {number: event for number, event in events if isinstance(event, Completion)}
    return [found[number] for number in range(len(found))]


def _as_text(events: Iterator[tuple[int, str | Completion]], is_one: bool, stream: bool) -> Text:
    if stream:
        pieces = ((number, event) for number, event in events if isinstance(event, str))
        return (piece for _, piece in pieces) if is_one else pieces
    texts = [completion.text for completion in _completions(events)]
    return texts[0] if is_one else texts
