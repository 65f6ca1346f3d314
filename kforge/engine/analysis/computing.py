"""`ctx.compute`: work that analysis needs, and that is too much of an algorithm for Starlark.

A room of kforge offers functions by listing them in the `__all__` of its `for_rules.py`. They must
look at nothing but their arguments. A workspace cannot add any, as they run outside the sandbox.
"""

from __future__ import annotations

import json
import sys
from importlib import import_module

from kforge.engine.analysis.engine import predate_this_process
from kforge.engine.loading.interpreter import MAX_BUILTIN_SECONDS, kill_after
from kforge.engine.loading.reader import Reader
from kforge.errors import KforgeError


class Computer:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._noted: set[str] = set()

    def call(self, name: str, arguments: str) -> object:
        """`name` is like "room.function", and `arguments` a JSON object."""
        room, _, function = name.partition(".")
        path = f"kforge.{room}.for_rules"
        try:
            module = import_module(path) if room.isalpha() else None
        except ModuleNotFoundError as error:
            if not path.startswith(error.name or path):
                raise
            module = None
        if function not in getattr(module, "__all__", ()):
            raise KforgeError(f'ctx.compute has no function "{name}"')
        kill_after(MAX_BUILTIN_SECONDS)
        result = getattr(module, function)(**json.loads(arguments))
        self._rest_on_loaded_code()
        return result

    def _rest_on_loaded_code(self) -> None:
        """Python does not say what one module imports, so this takes all of kforge that it has."""
        for name in sys.modules.keys() - self._noted:
            self._noted.add(name)
            if name.startswith("kforge.") and (file := sys.modules[name].__file__):
                self._reader.text(file)
                if not predate_this_process([file]):
                    self._reader.distrust(file)  # What ran may be older than what was just read.
