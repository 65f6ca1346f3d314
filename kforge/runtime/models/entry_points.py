"""The functions that a model declares, on NumPy arrays."""

from __future__ import annotations

import ctypes as c
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...contract.dtypes import DTYPES, DType
from ..abi import DLTensor
from ..tensors import numpy_type
from .interface import Handle, Interface, ModelError, ModelTypeError

_SCALARS: dict[str, Any] = {"int": c.c_int64, "bool": c.c_int32, "float": c.c_double}

# The kinds of NumPy's types that each kind of element may be made from.
_ACCEPTED = {"int": "iu", "bool": "b", "float": "iuf"}


@dataclass(frozen=True)
class _Value:
    name: str
    dtype: DType
    is_scalar: bool


def entry_points(interface: Interface, model: Handle) -> dict[str, EntryPoint]:
    described = json.loads(interface.call("model_entry_points"))
    return {each["name"]: EntryPoint(interface, model, each) for each in described}


class EntryPoint:
    """Takes arrays or nested lists, by position or by name. Several results come as a tuple."""

    def __init__(self, interface: Interface, model: Handle, described: Mapping[str, Any]) -> None:
        self._interface, self._model = interface, model
        self._name: str = described["name"]
        self._signature: str = described["signature"]
        self._parameters, self._results = (
            [_Value(x["name"], DTYPES[x["dtype"]], x["rank"] is None) for x in described[key]]
            for key in ("parameters", "results")
        )
        self._function = interface.code[f"kf_call_{self._name}"]
        self.__doc__ = f"{self._signature}\n\n{described['comment']}".strip()

    def __repr__(self) -> str:
        return f"<entry point {self._signature}>"

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        arrays = list(map(self._array, self._parameters, self._in_order(positional, named)))
        arguments = map(_for_c, self._parameters, arrays)
        tensors = [DLTensor() for _ in self._results]
        with self._interface.lock:
            self._model.require_open()
            if self._function(self._model, *arguments, *map(c.byref, tensors)):
                raise ModelError(self._interface.call("model_error").decode(errors="replace"))
            results = tuple(map(_copied, self._results, tensors))
        return results if len(results) > 1 else results[0] if results else None

    def _in_order(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        rest = [parameter.name for parameter in self._parameters[len(positional) :]]
        if len(positional) > len(self._parameters) or set(rest) != set(named):
            raise ModelTypeError(f"expected the arguments of {self._signature}")
        return [*positional, *(named[name] for name in rest)]

    def _array(self, parameter: _Value, given: Any) -> NDArray[Any]:
        """Numbers, lists and integers are converted if they fit. An array of floats never is."""
        dtype, wanted = parameter.dtype, numpy_type(parameter.dtype)
        what = f"{self._name}: {parameter.name}"
        try:
            array = np.asarray(given)
        except ValueError:
            raise ModelError(f"{what} has rows of different lengths") from None
        if parameter.is_scalar and array.ndim:
            raise ModelError(f"{what} must be a scalar, not an array")
        is_typed = dtype.kind == "float" and not parameter.is_scalar and hasattr(given, "dtype")
        if array.dtype != wanted and array.size:
            if is_typed or array.dtype.kind not in _ACCEPTED[dtype.kind]:
                raise ModelError(f"{what} must be {wanted}, not {array.dtype}")
            finite = array[np.isfinite(array)]
            ends = (finite.min(initial=0).item(), finite.max(initial=0).item())
            if outside := [x for x in ends if not dtype.holds(x)]:
                raise ModelError(f"{what} holds {outside[0]}, which does not fit {wanted}")
        return np.asarray(array, wanted, order="C")


def _for_c(parameter: _Value, array: NDArray[Any]) -> Any:
    if parameter.is_scalar:
        return _SCALARS[parameter.dtype.kind](array.item())
    return c.byref(DLTensor.describe(array.ctypes.data, array.shape, parameter.dtype.dlpack))


def _copied(result: _Value, tensor: DLTensor) -> Any:
    array = np.empty(tensor.shape[: tensor.ndim], numpy_type(result.dtype))
    c.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array.item() if result.is_scalar else array
