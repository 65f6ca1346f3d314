"""What rules/mlir asks of the compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Texts = dict[str, str]  # by the request's names for its outputs


class Request(NamedTuple):
    """Each command reads the few fields that it needs. Files are given by their paths."""

    outputs: Mapping[str, str] = {}
    sources: Sequence[str] = ()
    label: str = ""
    tables: str = ""  # the parser's
    contract: str = ""
    contracts: Sequence[str] = ()  # of the ops that a model calls
    entry_points: Sequence[str] = ()  # a model's
    exports: Sequence[str] = ()  # those of them that C and Python can call
    mains: Mapping[str, str] = {}  # the first source of several models, by `model_type`
    types: Mapping[str, str] = {}
    params: Mapping[str, Any] = {}
    where: Sequence[str] = ()
    backend: str = "cpu"  # the schedule: "cpu", or any other word for a GPU's
    fp: str = "contract"
    precision: str = ""
    features: Sequence[str] = ()  # a CPU's, as Linux names them, or a GPU's "mma"
    via: str = "mlir"
    fusion: str = "auto"
