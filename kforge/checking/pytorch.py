"""Runs an oracle that is written in PyTorch as one in NumPy would run: arrays in, arrays out.

PyTorch code says `float32` to mean "the precision to compute in". Here that is float64, or float32
when the bound asks how far such arithmetic strays.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_SHIFTED_EXPONENTS = ("softmax", "log_softmax", "logsumexp")

Change = Callable[[Any], Any]


class Bridge(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, files: Collection[str]) -> None:
        """`files` are the oracle's own."""
        super().__init__()
        self._files = files
        self._working = torch.float64
        self._perturbed: Sequence[str] = ()
        self._change: Change = lambda value: value
        torch.set_num_threads(1)  # for the same sums on every machine, and so that forks are safe

    def adapted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        takes_tensors = not self._is_written_for_arrays(function)

        @functools.wraps(function)
        def call(*positional: Any, **named: Any) -> Any:
            if positional and isinstance(positional[0], np.random.Generator):  # it is inputs()
                torch.manual_seed(int(positional[0].integers(1 << 62)))
            is_narrow = any(getattr(v, "dtype", None) == np.float32 for v in named.values())
            if takes_tensors:
                positional, named = _converted((positional, named), _tensor)
            with self.computing(torch.float32 if is_narrow else torch.float64):
                returned = function(*positional, **named)
            return _converted(returned, _array)

        return call

    @contextmanager
    def computing(self, working: torch.dtype = torch.float64) -> Iterator[None]:
        self._working = working
        torch.set_default_dtype(working)
        try:
            with self:
                yield
        except RuntimeError as error:
            if "can't allocate memory" in str(error) or "bad_alloc" in str(error):
                raise MemoryError from None
            raise

    @contextmanager
    def perturbing(self, names: Sequence[str], change: Change) -> Iterator[None]:
        """As `Oracle.perturbing`, and also inside the functions that PyTorch fuses."""
        self._perturbed, self._change = names, change
        try:
            yield
        finally:
            self._perturbed = ()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, args, kwargs = getattr(function, "__name__", ""), list(args), dict(kwargs or {})
        if name == "float":
            return args[0].to(self._working)
        if name != "view":  # which reads bits as that type
            args = [self._working if each is torch.float32 else each for each in args]
            kwargs |= {"dtype": self._working} if kwargs.get("dtype") is torch.float32 else {}
        if "exp" in self._perturbed and name == "scaled_dot_product_attention":
            return self._attention(*args, **kwargs)
        if args and "exp" in self._perturbed and name in _SHIFTED_EXPONENTS:
            args[0] = self._moved_below_its_top(args[0], [*args, kwargs.get("dim") or 0][1])
        elif len(args) == 2 and "sin" in self._perturbed and name == "polar":
            args[1] = self._moved(args[1])
        elif args and name.replace("rsqrt", "sqrt") in self._perturbed:
            args[0] = self._moved(args[0])
        result = function(*args, **kwargs)
        # A cast to a half type rounds, but what follows it is not computed in that type.
        is_narrow = isinstance(result, torch.Tensor) and result.dtype in _NARROW
        return result.to(self._working) if is_narrow else result

    def _moved(self, tensor: torch.Tensor, origin: Any = 0) -> torch.Tensor:
        """By a sum, through which gradients pass."""
        before = (tensor.detach() - origin).numpy()
        return tensor + torch.as_tensor(self._change(before) - before).nan_to_num(0, 0, 0)

    def _moved_below_its_top(self, scores: torch.Tensor, dim: Any) -> torch.Tensor:
        top = scores.detach().amax(dim, keepdim=True) if scores.numel() else 0
        return self._moved(scores, top)

    def _attention(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> torch.Tensor:
        """In steps, so that its exponents can be moved."""
        if enable_gqa:
            key, value = (
                each.repeat_interleave(query.size(-3) // each.size(-3), -3) for each in (key, value)
            )
        scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
        if is_causal:
            attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        if attn_mask is not None:
            is_bias = attn_mask.is_floating_point()
            scores = scores + attn_mask if is_bias else scores.where(attn_mask, -torch.inf)
        weights = self._moved_below_its_top(scores, -1).softmax(-1)
        return weights.where(~scores.isneginf().all(-1, keepdim=True), 0) @ value

    def _is_written_for_arrays(self, function: Callable[..., Any]) -> bool:
        """It converts them itself, or it uses NumPy and never PyTorch."""
        names, libraries = set(), set()
        seen: set[object] = set()
        pending: list[Any] = [function]
        while pending:
            value = pending.pop()
            if not isinstance(value, FunctionType) or value.__code__.co_filename not in self._files:
                home = getattr(
                    value, "__name__" if isinstance(value, ModuleType) else "__module__", ""
                )
                libraries.add(str(home).partition(".")[0])
            elif value not in seen:
                seen.add(value)
                for step in _steps(value.__code__):
                    names.add(step.argval if step.opcode in dis.hasname else "")
                    if step.opname == "LOAD_GLOBAL":
                        pending.append(value.__globals__.get(step.argval))
        converts = "from_numpy" in names
        return converts or ("numpy" in libraries and "torch" not in libraries)


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)


def _converted(value: Any, convert: Change) -> Any:
    if isinstance(value, Mapping):
        return {key: _converted(each, convert) for key, each in value.items()}
    if isinstance(value, tuple) and hasattr(value, "of"):  # check()'s outputs
        return value.of(_converted(dict(value.items()), convert))  # type: ignore[attr-defined]
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_converted(v, convert) for v in value)
    return convert(value)


def _tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.require(value, requirements=["C", "W"]))
    return value.item() if isinstance(value, np.generic) else value


def _array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    is_foreign = value.is_floating_point() and value.dtype != torch.float32
    return (value.double() if is_foreign else value).numpy(force=True)
