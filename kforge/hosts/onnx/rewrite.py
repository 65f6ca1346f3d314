"""The action that swaps subgraphs of a model for custom ops, and writes it if it still agrees."""

from __future__ import annotations

import json
import shutil
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import onnx
import onnx.inliner
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx import ModelProto, external_data_helper
from onnx_ir.passes.common import RemoveUnusedNodesPass

from kforge.contract.contract import blaming
from kforge.errors import KforgeError, did_you_mean, run_tool
from kforge.hosts.onnx.comparison import Comparison, Swap
from kforge.hosts.onnx.host import Host, find_runtime, runtime_version
from kforge.hosts.onnx.nodes import Node, about, read_declaration
from kforge.hosts.onnx.operators import Operator, read_libraries
from kforge.hosts.onnx.pattern import Pattern
from kforge.hosts.onnx.values import MOST_BYTES

_UNREADABLE = (DecodeError, onnx.checker.ValidationError, ValueError, OSError)
_INVALID = (onnx.shape_inference.InferenceError, ir.serde.SerdeError)


class Declared(NamedTuple):
    """As rules/onnx/rewrite.bzl writes it."""

    label: str
    files: Sequence[str]  # the model's, or folders that hold them
    patterns: Sequence[tuple[str, Sequence[Node]]]  # with the name of each one's op
    libraries: Sequence[tuple[str, str]]  # the path of each one's description, and its own
    samples: Sequence[str]
    tolerance: float


def _read(paths: Sequence[str]) -> ModelProto:
    """With its external data, and without local functions, inside which types are unknown."""
    files = [f for path in map(Path, paths) for f in [path, *path.glob("**/*")] if f.is_file()]
    models = [file for file in files if file.suffix == ".onnx"]
    if len(models) != 1:
        listed = "".join(f"\n  {file}" for file in models)
        raise KforgeError(f"model must have one .onnx file, but has {len(models)}{listed}")
    try:
        model = onnx.load(models[0], load_external_data=False)
        if not model.HasField("graph"):
            raise ValueError("it has no graph")
        _load_external_data(model, models[0], files)
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except _UNREADABLE as error:
        fix = "give an ONNX model, in a filegroup with any external data"
        raise KforgeError(f"cannot read {models[0]}: {error}", fix=fix) from None


def _load_external_data(model: ModelProto, path: Path, files: Sequence[Path]) -> None:
    """From copies of the declared files, as ONNX refuses links, like those of the Hub's cache."""
    wanted = {
        path.parent / external_data_helper.ExternalDataInfo(tensor).location
        for tensor in external_data_helper._get_all_tensors(model)
        if external_data_helper.uses_external_data(tensor)
    }
    if missing := wanted - set(files):
        raise ValueError(f"its data is in {min(missing)}, which is not among its files")
    if sum(file.stat().st_size for file in {path, *wanted}) > MOST_BYTES:
        raise KforgeError("the model passes ONNX's limit of 2 GiB for one file")
    with TemporaryDirectory() as folder:
        for file in wanted:
            copy = folder / file.relative_to(path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        onnx.load_external_data_for_model(model, folder)


def _with_types(model: ModelProto) -> ir.Model:
    try:
        return ir.from_proto(onnx.shape_inference.infer_shapes(model, data_prop=True))
    except _INVALID as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise KforgeError(f"the model is not valid ONNX: {cause}") from None


def _find(name: str, operators: Mapping[tuple[str, str], Operator]) -> Operator:
    found = [each for key, each in operators.items() if name in (key[1], ".".join(key))]
    if len(found) > 1:
        raise KforgeError("several domains have it", fix=f'write "{found[0].domain}.{name}"')
    if not found:
        names = [name for _, name in operators]
        fix = did_you_mean(name, names) or f"they have {', '.join(names)}"
        raise KforgeError("there is no such op in custom_ops", fix=fix)
    return found[0]


def _rewrite(model: ir.Model, declared: Declared) -> list[Swap]:
    operators = read_libraries([description for description, _ in declared.libraries])
    names, swaps = [name for name, _ in declared.patterns], []
    for index, (name, nodes) in enumerate(declared.patterns):
        title = f"replace: {name}"
        if names.count(name) > 1:
            title += f", pattern {names[: index + 1].count(name)}"
        with about(title):
            pattern = Pattern(_find(name, operators), nodes, model)
            left = pattern.apply()
        if left:
            counts = f"{len(pattern.swaps)} replaced, and {len(left)} left alone"
            print(f"{declared.label}: {title}: {counts}; {left[0]}", file=sys.stderr)
        swaps += pattern.swaps
        try:
            model.graph.sort()  # a pattern with several outputs may be read before its last one
        except ValueError:
            raise KforgeError(f"{title}: an input of the op depends on its output") from None
    RemoveUnusedNodesPass()(model)
    return swaps


def main(text: str) -> None:
    job = json.loads(text)
    fields = read_declaration(job["declared"])
    patterns = [(name, [Node(**node) for node in nodes]) for name, nodes in fields["patterns"]]
    declared = Declared(**fields | {"patterns": patterns})
    with blaming(declared.label):
        before = _read(declared.files)
        model = _with_types(before)
        swaps = _rewrite(model, declared)
        after = ir.to_proto(model)
        host = Host(job["host"], find_runtime(job["runtime"]))
        libraries = [path for _, path in declared.libraries]
        comparison = Comparison(host, libraries, declared.samples, declared.tolerance)
        agreement = comparison.run(before, after, swaps)
    Path(job["model"]).write_bytes(after.SerializeToString(deterministic=True))
    verdict = {
        "status": "passed",
        "device": "cpu",
        "cases": agreement.runs,
        "worst": agreement.worst,
        "replaced": Counter(swap.new.op_type for swap in swaps),
        "onnxruntime": runtime_version(job["runtime"]),
    }
    Path(job["verdict"]).write_text(json.dumps(verdict, indent=1) + "\n")


if __name__ == "__main__":
    run_tool(main)
