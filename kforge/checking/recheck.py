"""Checks a built library again, from nothing but the manifest inside it."""

from __future__ import annotations

import base64
import ctypes
import io
import math
import tempfile
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from kforge.checking.cases import Case
from kforge.checking.isolation import Parent, isolated
from kforge.checking.oracle import Oracle
from kforge.checking.plan import op_cases
from kforge.checking.probe import is_probe
from kforge.checking.styles import float_inputs
from kforge.checking.subject import Subject
from kforge.checking.suite import Suite
from kforge.checking.verdict import Verdict, judge, judge_calls
from kforge.contract.contract import Contract
from kforge.contract.route import Route
from kforge.devices.device import Unavailable, open_gpu
from kforge.devices.emulated import is_emulated
from kforge.errors import KforgeError, UsageError, did_you_mean
from kforge.runtime.abi import read_manifest
from kforge.runtime.library import require_whole_elf

_LOAD_TIMEOUT = 120
_AT_LEISURE = 86_400  # seconds
_NOT_THE_AUTHORS = ("external/", "kforge-bin/", "rules/")


@dataclass(frozen=True)
class Result:
    op: str
    route: Route
    verdict: Verdict


def recheck(
    library: str, only_op: str, only_case: str, timeout: float | None, save: str = ""
) -> Iterator[Result]:
    """One result for each kernel, also those that an earlier one hides on this machine.

    Without a `timeout`, a debugger is waiting for the first child, which must be the kernel's.
    """
    contents = _inspect(library, in_child=timeout is not None)
    ops = {op["name"]: op for op in contents["manifest"]["ops"]}
    if only_op and only_op not in ops:
        fix = did_you_mean(only_op, ops) or f"use one of {', '.join(ops)}"
        raise UsageError(f'{library} has no op "{only_op}"', fix=fix)
    if only_case and not only_op and len(ops) > 1:
        raise UsageError("--case needs --op", fix=f"add --op with one of {', '.join(ops)}")
    for op in [ops[only_op]] if only_op else ops.values():
        contract = Contract.from_json(op if "domain" in op else _without_vast_shapes(op))
        with tempfile.TemporaryDirectory() as folder:
            _unpack(op["sources"] | op.get("files", {}), Path(folder))
            oracle = Oracle(contract, folder)
            contract = contract if "domain" in op else _as_it_was_checked(contract, oracle)
            cases = [Case.parse(only_case, contract)] if only_case else op_cases(contract)
            known: Suite = []
            for route in _routes(op, contents["emulated"]):
                subject = Subject(library, contract, oracle, route, timeout or _AT_LEISURE)
                subject = replace(subject, paced_by_the_clock=not route.emulated)
                if absent := timeout and _missing_gpu(route):
                    yield Result(contract.name, route, Verdict("skipped", route.device, absent))
                    continue
                suite = subject.suite(cases if only_case else subject.select(cases), known)
                known += [] if route.domain else suite
                if only_case or contents["probe"]:
                    verdict = judge_calls(subject, suite, save)
                elif contents["traced"] and route.emulated:
                    verdict = judge(None, [subject], suite, _NOT_THE_AUTHORS)
                else:
                    verdict = judge(subject, [], suite)
                yield Result(contract.name, route, verdict)


def _without_vast_shapes(op: Mapping[str, Any]) -> dict[str, Any]:
    """Before ops had a `domain`, a shape could be of any size, and was checked at a smaller one."""
    shapes = [s for s in op["shapes"] if math.prod(max(n, 1) for n in s.values()) < 2**34]
    return {**op, "shapes": shapes}


def _as_it_was_checked(contract: Contract, oracle: Oracle) -> Contract:
    """And inputs were finite, and those from inputs() were left as they were."""
    first = op_cases(contract)[0]
    given = oracle.inputs(np.random.default_rng(0), first.sizes)
    names = float_inputs(contract, first.types)
    return contract.narrowed({name: "given" if name in given else "finite" for name in names})


def _inspect(library: str, in_child: bool) -> dict[str, Any]:
    """Loading a library runs its constructors."""

    def read(_: Parent | None = None) -> dict[str, Any]:
        try:
            require_whole_elf(Path(library).read_bytes())
            code = ctypes.CDLL(str(Path(library).absolute()))
            return {
                "manifest": read_manifest(code),
                "emulated": is_emulated(code),
                "traced": hasattr(code, "kftrace_begin"),
                "probe": is_probe(code),
            }
        except (OSError, ValueError) as error:
            return {"error": str(getattr(error, "strerror", None) or error)}

    contents: dict[str, Any] | None = isolated(read, _LOAD_TIMEOUT).result if in_child else read()
    if not contents or "error" in contents:
        raise KforgeError(
            contents["error"] if contents else "loading it crashed or hung",
            where=library,
            fix="name the libNAME.so of a kernel, tuning_matrix or kernel_library",
        )
    return contents


def _unpack(sources: Mapping[str, list[str]], folder: Path) -> None:
    for name, lines in sources.items():
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise KforgeError(f'the manifest names the file "{name}", outside its workspace')
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = "\n".join(lines)
        if not name.endswith(".py"):
            (folder / name).write_bytes(base64.b64decode(text))
            continue
        encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
        (folder / name).write_text(text, encoding=encoding)


def _routes(op: Mapping[str, Any], emulated: bool) -> list[Route]:
    return [
        replace(route, emulated=emulated and route.device != "cpu", number=number)
        for number, route in enumerate(map(Route.from_json, op["kernels"]), 1)
    ]


def _missing_gpu(route: Route) -> str:
    """Asked first, to spare computing references that could not be used."""

    def probe(_: Parent) -> dict[str, str]:
        try:
            open_gpu(route.device)
        except Unavailable as reason:
            return {"reason": str(reason)}
        return {}

    if route.device == "cpu" or route.emulated:
        return ""
    return str((isolated(probe, _LOAD_TIMEOUT).result or {}).get("reason", ""))
