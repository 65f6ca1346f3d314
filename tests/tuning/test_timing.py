"""What a kernel sees while it is timed. The kernel here is a Python callback."""

import ctypes
import io
import itertools
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from workspace import Workspace

from kforge.contract.contract import Contract
from kforge.devices import cuda
from kforge.devices.cpu import Cpu
from kforge.runtime.abi import DRY_RUN, Context, DLTensor
from kforge.tuning import runner
from kforge.tuning.call import Call, KernelFailed
from kforge.tuning.prepare import make_workloads
from kforge.tuning.runner import DeviceRunner
from kforge.tuning.stopwatch import Operand, load_stopwatch
from kforge.tuning.witness import Fooling, Witness
from kforge.tuning.workload import Tensor

CACHE = 1 << 20
ROWS, COLUMNS = 300, 500
PACKED = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(Context), ctypes.POINTER(ctypes.c_void_p))
ORACLE = """
def inputs(rng, R):
    return {"ids": rng.permutation(R)}

def add_rows(w, ids, total, gain):
    return total + gain * w[ids].sum(axis=0)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tuning_cache):
    workspace = Workspace(tmp_path_factory.mktemp("timing"), tuning_cache)
    workspace.write({"oracle.py": ORACLE})
    (files,) = workspace.json("build", "@kforge//rules/tuning:bench")["targets"].values()
    return SimpleNamespace(path=workspace.path, stopwatch=files["files"][0])


@pytest.fixture
def stopwatch(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # An oracle adds its folder.
    return load_stopwatch(folder.stopwatch)


@pytest.fixture(params=["cpu", "gpu stand-in"])
def device(request, monkeypatch):
    """The stand-in puts the GPU's code over host memory. It tries its logic, not CUDA."""
    cpu = Cpu(CACHE)
    if request.param == "cpu":
        return cpu

    def copy(to, source, size, stream=None):
        ctypes.memmove(to, source, size)

    driver = MagicMock(
        cuDeviceGetAttribute=lambda *_: CACHE,
        cuMemAlloc=cpu.allocate,
        cuMemcpyHtoD=copy,
        cuMemcpyDtoHAsync=copy,
        cuMemcpyDtoDAsync=copy,
    )
    monkeypatch.setattr(cuda, "driver", driver)
    monkeypatch.setattr(cuda, "_call", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(cuda.Gpu, "time", Cpu.time)
    return cuda.Gpu()


def make_call(device, stopwatch, cold=(), alignment=256):
    contract = Contract.from_json(
        {
            "version": 1,
            "label": "//:add_rows",
            "name": "add_rows",
            "signature": "(w: f32[R, C], ids: i32[R], inout total: f32[C], *, gain: f32 = 0.5)",
            "types": {},
            "shapes": [{"R": ROWS, "C": COLUMNS}],
            "where": [],
            "tolerance": None,
            "oracle": ["oracle.py"],
        }
    )
    data = io.BytesIO()
    (workload,) = make_workloads(contract, ["True"], {}, cold, data, alignment)
    return Call(device, stopwatch, workload, data.getbuffer()), data


class Spy:
    def __init__(self, code=0):
        self.calls, self.code = [], code
        self._callback = PACKED(self._called)
        self.entry = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _called(self, context, arguments):
        context[0].scratch_needed = 1000
        context[0].error = b"planted"
        if context[0].flags & DRY_RUN:
            return self.code
        seen = {"gain": ctypes.c_float.from_address(arguments[3]).value, "context": context[0]}
        for index, (name, kind) in enumerate([("w", "f4"), ("ids", "i4"), ("total", "f4")]):
            tensor = DLTensor.from_address(arguments[index])
            size = 4 * int(np.prod(tensor.shape[: tensor.ndim]))
            seen[name] = np.frombuffer(ctypes.string_at(tensor.data, size), kind)
            seen[name + "_at"] = tensor.data
        ctypes.memset(seen["total_at"], 0x7F, 4 * COLUMNS)
        self.calls.append(SimpleNamespace(**seen))
        return self.code


def test_inputs_are_random_or_from_the_oracle_and_scratch_is_provided(device, stopwatch):
    (call, _data), spy = make_call(device, stopwatch), Spy()
    assert call.refusal(spy.entry) is None
    call.time(spy.entry, 1)
    (first,) = spy.calls
    assert abs(first.w.std() - 1) < 0.05
    assert len({row.tobytes() for row in first.w.reshape(ROWS, COLUMNS)}) == ROWS
    assert sorted(first.ids) == list(range(ROWS))
    assert first.gain == 0.5
    assert first.context.scratch_bytes >= 1000
    assert all(address % 256 == 0 for address in (first.w_at, first.ids_at, first.context.scratch))


@pytest.mark.parametrize("cold", [["w"], ["w", "total"]])
def test_cold_tensors_rotate_past_the_cache_and_inouts_are_restored(device, stopwatch, cold):
    (call, _data), spy = make_call(device, stopwatch, cold), Spy()
    for calls in (1, 3, 7):
        call.time(spy.entry, calls)
    first, addresses = spy.calls[0], [(s.w_at - spy.calls[0].w_at) // s.w.nbytes for s in spy.calls]
    period = addresses.index(0, 1)
    assert len(set(addresses)) == period
    assert period * first.w.nbytes >= 2 * CACHE
    assert len({seen.ids_at for seen in spy.calls}) == 1
    assert abs(first.total.std() - 1) < 0.2
    assert all(abs(s.total.std() - 1) < 0.2 and abs(s.w.std() - 1) < 0.05 for s in spy.calls)
    assert np.array_equal(spy.calls[-1].total, first.total)


@pytest.mark.parametrize("alignment", [8, 16, 128])
def test_tensors_are_no_more_aligned_than_the_callers(device, stopwatch, alignment):
    (call, _data), spy = make_call(device, stopwatch, ["w"], alignment), Spy()
    call.time(spy.entry, 3)
    addresses = [at for seen in spy.calls for at in (seen.w_at, seen.ids_at, seen.total_at)]
    assert {address % (2 * alignment) for address in addresses} == {alignment}
    assert all(abs(seen.w.std() - 1) < 0.05 for seen in spy.calls)


def test_random_inputs_change_and_the_oracles_own_do_not(device, stopwatch):
    (call, _data), spy = make_call(device, stopwatch), Spy()
    for calls in (1, 4, 3):
        call.time(spy.entry, calls)
    for before, after in itertools.pairwise(spy.calls):
        assert np.mean(before.w == after.w) < 0.01 > np.mean(before.total == after.total)
    assert len({seen.ids.tobytes() for seen in spy.calls}) == 1


def test_an_impossible_rate_is_wrong():
    cpu = Cpu(CACHE)
    output = Tensor("y", "output", [2, 32], [1 << 18], 1 << 20, False, 0, 0)
    operand = Operand(copies=cpu.allocate(1 << 20), count=1)
    witness = Witness(cpu, [(output, operand)], has_one_answer=True)
    witness.examine(0, nanoseconds=10_000)
    with pytest.raises(Fooling, match="cannot write 1,048,576 bytes in 2 ns"):
        witness.examine(0, nanoseconds=2)


def test_an_error_from_the_kernel_is_never_a_time(device, stopwatch):
    (call, _data), spy = make_call(device, stopwatch), Spy(code=7)
    assert call.refusal(spy.entry) == "planted"
    with pytest.raises(KernelFailed, match="planted"):
        call.time(spy.entry, 1)


def test_the_first_call_of_a_variant_is_not_a_sample():
    times = iter([5e9])
    call = SimpleNamespace(time=lambda entry, calls: next(times, 100.0 * calls))
    assert DeviceRunner({"v": 0}, [call]).sample("v", 0) == 100


def test_a_sample_that_was_preempted_is_taken_again(monkeypatch):
    per_call = iter([100.0, 100.0, 9000.0, 100.0])
    call = SimpleNamespace(time=lambda entry, calls: next(per_call) * calls)
    monkeypatch.setattr(runner, "_preemptions", iter([0, 10**6, 10**6, 10**6]).__next__)
    assert DeviceRunner({"v": 0}, [call]).sample("v", 0) == 100
