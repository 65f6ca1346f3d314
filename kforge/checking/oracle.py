"""The user's oracle file: the function named like the op or `kernel`, and its optional hooks."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from kforge.checking.for_rules import imports_pytorch
from kforge.checking.storage import Array
from kforge.contract.contract import Contract
from kforge.errors import KforgeError, did_you_mean

if TYPE_CHECKING:
    from kforge.checking.pytorch import Bridge

Inputs = Mapping[str, Any]

_PYTORCH = "external/py_torch"  # which rules/kernel/op.bzl gives to an oracle that imports it


class OracleError(KforgeError):
    """The oracle raised an exception."""


class Outputs(tuple[Array, ...]):
    """What `check` gets: the results by position or by name."""

    _names: Sequence[str]

    @staticmethod
    def of(results: Mapping[str, Any]) -> Outputs:
        outputs = Outputs(results.values())
        outputs._names = list(results)
        return outputs

    def __getitem__(self, key: Any) -> Any:
        return dict(self.items())[key] if isinstance(key, str) else super().__getitem__(key)

    def keys(self) -> Sequence[str]:
        return self._names

    def values(self) -> Sequence[Array]:
        return list(self)

    def items(self) -> Iterator[tuple[str, Array]]:
        return zip(self._names, self, strict=True)


class Oracle:
    def __init__(self, contract: Contract, root: str | Path = ".") -> None:
        """`root` is the folder that the contract's paths start from."""
        self._contract = contract
        self._path = contract.oracle[0]
        self.files = {str(Path(root, path).absolute()): path for path in contract.oracle}
        self._pytorch = self._bridge(Path(root).absolute())
        self._module = self._load(Path(root).absolute())
        self._name = contract.name if hasattr(self._module, contract.name) else "kernel"
        function = getattr(self._module, self._name, None)
        if not callable(function):
            names = ", ".join(p.name for p in contract.signature.arguments)
            raise KforgeError(
                f'it defines no function "{contract.name}", the oracle of {contract.label}',
                where=self._path,
                fix=did_you_mean(contract.name, vars(self._module))
                or f"add `def {contract.name}({names}):`",
            )
        self._function = self._adapted(function)
        self._require_parameters()
        self._inputs = self._hook("inputs")
        self._check = self._hook("check")
        self._alternative = self._hook("alternative")
        self.has_inputs, self.has_check = self._inputs is not None, self._check is not None

    def __call__(self, inputs: Inputs) -> list[Array]:
        """The outputs, then the inouts. The oracle may change its arguments: it gets copies."""
        arguments = self._arguments(inputs)
        for inout in self._contract.signature.with_role("inout"):
            if isinstance(arguments[inout.name], np.generic):  # what arithmetic makes of rank 0
                arguments[inout.name] = np.array(arguments[inout.name])
        with self._blaming("the oracle"):
            returned = self._function(**arguments)
        declared = self._contract.signature.results
        names = [p.name for p in declared if not p.optional or inputs.get(p.name) is not None]
        outputs = [p.name for p in self._contract.signature.outputs]
        if isinstance(returned, Mapping) and set(returned) <= {p.name for p in declared}:
            given = [returned[name] for name in names if name in returned]
            given = given if set(returned) >= set(outputs) else [returned]
        elif isinstance(returned, tuple) or (isinstance(returned, list) and len(declared) > 1):
            given = list(returned)
        else:
            given = [] if returned is None and not outputs else [returned]
        if len(given) == len(declared):  # with None for an inout that is absent
            given = [r for p, r in zip(declared, given, strict=True) if p.name in names]
        elif len(given) == len(outputs):  # The inouts were changed in place.
            given += [arguments[name] for name in names[len(outputs) :]]
        with self._blaming("reading the oracle's result"):
            results = [np.asarray(result) for result in given]
        if len(results) != len(names) or any(r.dtype.kind not in "fiubV" for r in results):
            raise KforgeError(
                f"the oracle must return real numbers for ({', '.join(names)}), but returned "
                f"({', '.join(str(result.dtype) for result in results)})",
                where=self._path,
                fix="return the outputs, then the new value of each inout",
            )
        return results

    def rerun(self, inputs: Inputs, before: Sequence[Array]) -> list[Array] | None:
        """None if it refuses, or gives other shapes than `before`: new inputs may be invalid."""
        try:
            results = self(inputs)
        except KforgeError:
            return None
        return results if [r.shape for r in results] == [r.shape for r in before] else None

    def widened(self, inputs: Inputs, dtype: type[np.generic]) -> list[Array] | None:
        """The results when integer tensors come as `dtype`, if the oracle can take that."""
        tensors = {name: v for name, v in inputs.items() if isinstance(v, np.ndarray)}
        integers = {name: v for name, v in tensors.items() if v.dtype.kind in "iu"}
        wide = {
            name: v.astype(dtype) for name, v in integers.items() if np.can_cast(v.dtype, dtype)
        }
        try:
            return self({**inputs, **wide}) if wide else None
        except KforgeError:
            return None

    def inputs(self, rng: np.random.Generator, sizes: Mapping[str, Any]) -> Inputs:
        """The inputs that cannot be arbitrary."""
        if self._inputs is None:
            return {}
        with self._blaming("inputs()"):
            numbers = {name: size for name, size in sizes.items() if size is not None}
            given = self._inputs(rng, **_named_by(self._inputs, numbers))
        names = [p.name for p in self._contract.signature.arguments]
        if not isinstance(given, Mapping) or not set(given) <= set(names):
            raise KforgeError(
                f"inputs() must return a dict with keys among {', '.join(names)}", where=self._path
            )
        return given

    def alternative(self, inputs: Inputs, types: Mapping[str, str]) -> dict[str, Any] | None:
        """Other arguments for the oracle, whose results a kernel may give instead."""
        if self._alternative is None:
            return None
        with self._blaming("alternative()"):
            offered = {**dict.fromkeys(self._contract.signature.optional), **inputs, **types}
            changed = self._alternative(**_copies(_named_by(self._alternative, offered)))
        if changed is not None and not isinstance(changed, Mapping):
            raise KforgeError(
                "alternative() must return a dict of the oracle's arguments, or None",
                where=self._path,
            )
        return {**inputs, **changed} if changed else None

    def objection(self, inputs: Inputs, results: Mapping[str, Array]) -> str | None:
        """Why `check` rejects these results, if it does."""
        assert self._check is not None
        outputs = Outputs.of(
            {p.name: results.get(p.name) for p in self._contract.signature.results}
        )
        try:
            with self._blaming("check()"):
                answer = self._check(self._arguments(inputs), outputs)
        except OracleError as error:
            return f"{error.where}: {error.what}"
        if isinstance(answer, str):
            return f"{self._path}: check() says: {answer}"
        return None if answer is None or np.all(answer) else f"{self._path}: check() returned False"

    @contextmanager
    def perturbing(self, names: Sequence[str], change: Callable[[Any], Any]) -> Iterator[None]:
        """Pass the argument of these functions through `change`, however they are named."""
        wrappers = {id(getattr(np, name)): _Perturbed(getattr(np, name), change) for name in names}
        places = [(vars(np), name) for name in names] + [
            (vars(module), name)
            for module in self._own_modules
            for name, value in vars(module).items()
            if id(value) in wrappers
        ]
        originals = [namespace[name] for namespace, name in places]
        for namespace, name in places:
            namespace[name] = wrappers[id(namespace[name])]
        try:
            with self._pytorch.perturbing(names, change) if self._pytorch else nullcontext():
                yield
        finally:
            for (namespace, name), original in zip(places, originals, strict=True):
                namespace[name] = original

    @cached_property
    def _own_modules(self) -> set[ModuleType]:
        modules = [module for module in sys.modules.values() if isinstance(module, ModuleType)]
        return {self._module, *(m for m in modules if vars(m).get("__file__") in self.files)}

    def _arguments(self, inputs: Inputs) -> dict[str, Any]:
        return dict.fromkeys(self._contract.signature.optional) | _copies(inputs)

    def _require_parameters(self) -> None:
        names = [p.name for p in self._contract.signature.arguments]
        try:
            inspect.signature(self._function).bind(**dict.fromkeys(names))
        except TypeError as error:
            raise KforgeError(
                f"the oracle cannot take the op's arguments by name: {error}",
                where=self._path,
                fix=f"write `def {self._name}({', '.join(names)}):`",
            ) from None
        except ValueError:
            pass  # Some built-in functions do not tell their parameters.

    def _hook(self, name: str) -> Callable[..., Any] | None:
        """A file with several oracles names each one's hooks like `topk_inputs`."""
        op = self._contract.name
        hook = getattr(self._module, f"{op}_{name}", None) or getattr(self._module, name, None)
        is_hook = callable(hook) and hook is not vars(self._module)[self._name]
        return self._adapted(hook) if hook and is_hook else None

    def _adapted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._pytorch.adapted(function) if self._pytorch else function

    def _bridge(self, root: Path) -> Bridge | None:
        sources = (Path(file).read_bytes() for file in self.files if file.endswith(".py"))
        if not any(imports_pytorch(source.decode(errors="replace")) for source in sources):
            return None
        sys.path.append(str(root / _PYTORCH))
        with self._blaming("importing PyTorch"):
            from kforge.checking.pytorch import Bridge
        return Bridge(self.files)

    def _load(self, root: Path) -> ModuleType:
        file = root / self._path
        module = ModuleType("kforge_oracle")
        module.__file__ = str(file)
        sys.modules[module.__name__] = module
        folders = dict.fromkeys([file.parent, root, *(Path(path).parent for path in self.files)])
        sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
        computing = self._pytorch.computing() if self._pytorch else nullcontext()
        with self._blaming("loading the oracle"), computing:
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
        return module

    @contextmanager
    def _blaming(self, doing: str) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except MemoryError:  # a limit of the check's, not a mistake of the oracle's
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            places = [(frame.filename, frame.lineno) for frame in frames]
            what, fix = str(error), ""
            if isinstance(error, SyntaxError):
                places.append((error.filename or "", error.lineno))
                what = error.msg
            if isinstance(error, ModuleNotFoundError):
                fix = "use NumPy, PyTorch, ml_dtypes and Python's own; list yours in oracle_deps"
                if error.name == "torch":
                    fix = "install PyTorch beside kforge, and `import torch` at the file's top"
            if isinstance(error, FileNotFoundError | PermissionError):
                fix = "list the file in oracle_deps, and open Path(__file__).with_name(NAME)"
            lines = [f"{self.files[file]}:{line}" for file, line in places if file in self.files]
            raise OracleError(
                f"{doing} raised {type(error).__name__}" + (f": {what}" if what else ""),
                where=lines[-1] if lines else self._path,
                fix=fix,
            ) from None


class _Perturbed:
    def __init__(self, function: np.ufunc, change: Callable[[Any], Any]) -> None:
        self._function, self._change = function, change

    def __call__(self, argument: Any, *rest: Any, **options: Any) -> Any:
        return self._function(self._change(argument), *rest, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)


def _named_by(function: Callable[..., Any], values: Inputs) -> Inputs:
    accepted = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in accepted.values())
    return {name: value for name, value in values.items() if takes_any or name in accepted}


def _copies(inputs: Inputs) -> dict[str, Any]:
    return {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in inputs.items()}
