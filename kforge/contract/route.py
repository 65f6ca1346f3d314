"""Routes: which sealed variant an entry point tries for which calls, in order."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kforge.errors import KforgeError

VERSION = 1


@dataclass(frozen=True)
class Route:
    kernel: str  # a label
    device: str  # "cpu" or "cuda"
    symbols: Sequence[Mapping[str, Any]]  # {"types": {"W": "f16"}, "symbol": "kfv_..."}
    where: Sequence[str] = ()  # the variant tests these itself, and declines the call
    when: Sequence[str] = ()  # the entry point tests these
    params: Mapping[str, Any] = field(default_factory=dict)
    tolerance: Mapping[str, float] | None = None
    precision: str = ""
    domain: Mapping[str, Any] = field(default_factory=dict)
    target: str = ""  # the CPU or GPU among a library's `targets`
    matrix: str = ""  # the label of the tuning matrix that chose it
    emulated: bool = False  # in the library at hand; a routes file serves both flavours
    number: int = 0  # among the op's routes in that library, from 1
    checked: Mapping[str, Any] | None = None  # its verdict

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Route:
        return Route(**{key: data[key] for key in Route.__dataclass_fields__ if key in data})

    @staticmethod
    def read_all(path: str | Path) -> list[Route]:
        data = json.loads(Path(path).read_bytes())
        if data["version"] != VERSION:
            raise KforgeError(f"{path} has routes of version {data['version']}, not {VERSION}")
        return [Route.from_json(route) for route in data["routes"]]

    @property
    def title(self) -> str:
        return f"{self.kernel} for {self.target}" if self.target else self.kernel

    @property
    def types(self) -> list[Mapping[str, str]]:
        return [symbol["types"] for symbol in self.symbols]
