"""Ops as built-in functions, whose code a library carries: rules/kernel/hosts/python.c."""

from __future__ import annotations

import ctypes
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_void_p, py_object
from enum import IntEnum
from functools import cache
from itertools import takewhile
from typing import Any, NoReturn

import numpy as np

from ..contract.dtypes import BY_NUMPY, DTYPES, DType
from .function import Function, is_compiling, refusal
from .kinds import capsule_pointer
from .tensors import aligned_empty, q4_0, q8_0

_SYMBOL = "kf_host2_python"  # Its number changes with the structures below.
_FASTCALL_WITH_KEYWORDS = 0x82
_NO_ARGUMENTS = 0x4
_METHODS_SLOT, _GETTERS_SLOT = 64, 73
_EXCHANGE_MAJOR = 1
_QUESTIONS = ("requires_grad", "is_neg", "storage_offset")

_new_builtin = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_type_slot = ctypes.PYFUNCTYPE(c_void_p, py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)


class Route(IntEnum):
    """A call comes from the user, or from one of the keys of PyTorch's dispatcher."""

    DIRECT = 0
    AT_AUTOGRAD = 1
    AT_DEVICE = 2


def _objects(names: str) -> list[tuple[str, Any]]:
    return [(name, py_object) for name in names.split()]


class _Frameworks(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_size_t),
        *_objects("array array_codes array_dtypes"),
        ("exchange", c_void_p),
        *_objects("tensor parameter tensor_dtypes empty_on_cpu empty_beside mark_changed"),
        *_objects("is_grad_enabled is_tracing is_transforming count_modes count_threads"),
        *_objects("forward_ad level_name"),
        *((name, c_void_p) for name in _QUESTIONS),
    )


class _Plan(ctypes.Structure):
    _fields_ = (
        ("frameworks", ctypes.POINTER(_Frameworks)),
        *_objects("otherwise refuse empty_array record"),
        ("op", ctypes.c_int32),
        ("threads", ctypes.c_int32),
        ("route", ctypes.c_int32),
    )


class _Exchange(ctypes.Structure):  # DLPackExchangeAPI
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("older", c_void_p),  # Only the fields up to here are the same in every major version.
        ("unused", c_void_p * 3),
        ("describe", c_void_p),
        ("current_stream", c_void_p),
    )


class _Method(ctypes.Structure):  # PyMethodDef
    _fields_ = (("name", c_char_p), ("code", c_void_p), ("flags", ctypes.c_int), ("doc", c_char_p))


class _Getter(ctypes.Structure):  # PyGetSetDef
    _fields_ = (
        ("name", c_char_p),
        ("code", c_void_p),
        ("unused", c_void_p * 2),
        ("data", c_void_p),
    )


class Op(bytes):
    """A built-in function's `self`: the bytes of its plan."""

    plan: _Plan  # keeps all that the bytes point to


def code_of(dtype: DType) -> int:
    """Its DLDataType as one integer."""
    return dtype.dlpack[0] | dtype.dlpack[1] << 8 | 1 << 16


_BLOCKS = {q8_0: code_of(DTYPES["q8_0"]), q4_0: code_of(DTYPES["q4_0"])}
_frameworks = _Frameworks(object.__basicsize__, np.ndarray, {**_BLOCKS}, {})


def in_front_of(
    function: Function,
    in_dispatcher: Callable[..., Any] | None = None,
    route: Route = Route.DIRECT,
    record: Callable[..., Any] | None = None,
) -> Any:
    """Makes the calls that need no copy and no wait, and passes the others on to `function`.

    As a kernel of PyTorch's dispatcher, it passes them on to `in_dispatcher`. Without `record`,
    which puts a finished call into autograd's graph, it passes on those that need a gradient too.
    """
    otherwise = in_dispatcher or _noticing_imports(function)
    if not hasattr(function.library, _SYMBOL):
        return in_dispatcher or function
    _notice_imports()
    plan = _Plan(
        ctypes.pointer(_frameworks),
        otherwise,
        _refuse,
        aligned_empty if function.op.needs_alignment else np.empty,
        record,
        function.number,
        function.threads,
        route,
    )
    doc = f"{function.op.name}{inspect.signature(function)}\n--\n\n{function.__doc__}"
    code = ctypes.cast(function.library[_SYMBOL], c_void_p).value
    op = Op(bytes(plan))
    op.plan = plan
    return _new_builtin(_method(function.op.name, code, doc), op, None)


def takes_torch() -> bool:
    """Whether the built-in functions can read this PyTorch's tensors."""
    _notice_imports()
    return bool(_frameworks.exchange)


@cache
def _method(name: str, code: int, doc: str) -> int:
    """The address of one that is never freed, as a function reads it even while it is collected."""
    method = _Method(name.encode(), code, _FASTCALL_WITH_KEYWORDS, doc.encode())
    ctypes.pythonapi.Py_IncRef(py_object(method))
    return ctypes.addressof(method)


def _refuse(message: bytes, status: int) -> NoReturn:
    raise refusal(message.decode(errors="replace"), status)


def _noticing_imports(function: Function) -> Callable[..., Any]:
    def call(*given: Any, **named: Any) -> Any:
        if is_compiling():
            return sys.modules["torch"].compiler.disable(call)(*given, **named)
        result = function(*given, **named)
        _notice_imports()
        return result

    return call


def _notice_imports() -> None:
    """kforge imports neither package, and the program may do so at any time."""
    if len(_frameworks.array_dtypes) < len(BY_NUMPY):
        for name, dtype in BY_NUMPY.items():
            if name in np.sctypeDict:  # ml_dtypes adds its own
                _frameworks.array_codes[np.dtype(name)] = code_of(dtype)
                _frameworks.array_dtypes[code_of(dtype)] = np.dtype(name)
    if not _frameworks.exchange and (torch := sys.modules.get("torch")):
        with suppress(AttributeError, KeyError, ValueError):  # Such a PyTorch gets no shortcut.
            _describe_torch(torch)


def usable_exchange(address: int | None) -> int | None:
    """The table in this chain that python.c can call, if there is one."""
    while address:
        table = _Exchange.from_address(address)
        if table.major == _EXCHANGE_MAJOR:
            return address if table.describe and table.current_stream else None
        address = table.older
    return None


@cache
def _questions(kind: type) -> dict[str, int]:
    """The code of its getters and of its methods without arguments, to call with no look-up."""

    def entries(slot: int, layout: Any) -> list[Any]:
        table: Any = ctypes.cast(_type_slot(kind, slot), ctypes.POINTER(layout))
        return list(takewhile(lambda each: each.name, table or ()))

    methods = [each for each in entries(_METHODS_SLOT, _Method) if each.flags == _NO_ARGUMENTS]
    getters = [each for each in entries(_GETTERS_SLOT, _Getter) if not each.data]
    return {each.name.decode(): each.code for each in methods + getters}


def _describe_torch(torch: Any) -> None:
    capsule = torch.Tensor.__dlpack_c_exchange_api__
    if not (exchange := usable_exchange(capsule_pointer(capsule, b"dlpack_exchange_api"))):
        return
    fields = {
        "tensor_dtypes": {code_of(t): getattr(torch, name) for name, t in BY_NUMPY.items()},
        "empty_on_cpu": torch._C._dynamo.guards._empty_strided_cpu,  # as compiled graphs allocate
        "empty_beside": lambda tensor, shape, dtype: tensor.new_empty(shape, dtype=dtype),
        "mark_changed": torch._C._increment_version,
        "is_grad_enabled": torch.is_grad_enabled,
        "is_tracing": torch._C._is_tracing,
        "is_transforming": torch._C._are_functorch_transforms_active,
        "count_modes": torch._C._len_torch_dispatch_stack,
        "count_threads": torch.get_num_threads,
        "forward_ad": torch.autograd.forward_ad,
        "level_name": "_current_level",
        **{name: _questions(torch._C.TensorBase)[name] for name in _QUESTIONS},
        "exchange": exchange,
        # Last, as they let calls in.
        "tensor": torch.Tensor,
        "parameter": torch.nn.Parameter,
    }
    for name, value in fields.items():
        setattr(_frameworks, name, value)
