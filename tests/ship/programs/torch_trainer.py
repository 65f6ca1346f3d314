"""Gradients under PyTorch. test_hosts.py runs this in the process of torch_user.py."""

import ctypes
import gc
import os
import weakref
from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import kforge
from kforge.runtime import custom_ops, native

library = kforge.load(os.environ["TRAINABLE_LIBRARY"])
library.torch("trainable")
ops = torch.ops.trainable
with mock.patch.object(native, "takes_torch", lambda: False):
    library.torch("unshortened")
on_both_paths = pytest.mark.parametrize(
    "ops", [ops, torch.ops.unshortened], ids=["native", "python"]
)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def looking_up():
    return leaf(5, 3), torch.tensor([4, 1, 4], dtype=torch.int32), torch.randn(3), leaf(3)


def look_up(table, ids, gain, bias=None, slope=0.25):
    rows = table[ids]
    y = torch.nn.functional.leaky_relu(rows, slope) * gain
    return y if bias is None else y + bias, rows.sum()


def gradients(loss, tensors):
    return torch.autograd.grad(loss, [t for t in tensors if t is not None and t.requires_grad])


@on_both_paths
@pytest.mark.parametrize("last", [lambda bias: [bias], lambda bias: [None], lambda bias: []])
@pytest.mark.parametrize("attributes", [{}, {"slope": 2}])
@pytest.mark.parametrize(
    "loss", [lambda y, total, *_: y.sin().sum() * total, lambda y, *_: y.sum()]
)
def test_gradients_are_pytorchs(ops, last, attributes, loss):
    *arguments, bias = looking_up()
    arguments += last(bias)
    ours, theirs = (loss(*each(*arguments, **attributes)) for each in (ops.look_up, look_up))
    torch.testing.assert_close(gradients(ours, arguments), gradients(theirs, arguments))


@on_both_paths
def test_an_output_that_the_loss_leaves_out_counts_as_zero(ops):
    table, *others = looking_up()
    ops.look_up(table, *others)[1].backward()
    assert table.grad[:, 0].tolist() == [0, 1, 0, 0, 2]


def test_several_outputs_in_a_compiled_graph():
    def loss(function, *arguments):
        y, total, *_ = function(*arguments, slope=2.0)
        return y.sin().sum() * total

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    arguments = looking_up()
    ours, theirs = compiled(ops.look_up, *arguments), loss(look_up, *arguments)
    torch.testing.assert_close(gradients(ours, arguments), gradients(theirs, arguments))


@on_both_paths
def test_narrow_weights_and_leading_dimensions_that_differ(ops):
    gate, up, weight = leaf(2, 3, 4), leaf(6, 4), leaf(4, dtype=torch.bfloat16)
    x = torch.nn.functional.silu(gate) * up.view(2, 3, 4)
    theirs = torch.nn.functional.rms_norm(x, [4], weight.float(), 0.5)
    ours = ops.rmsnorm(ops.swiglu(gate, up), weight, eps=0.5)
    found = (gradients(y.mT.cumsum(1).sum(), [gate, up, weight]) for y in (ours, theirs))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("op", "arguments", "attributes"),
    [
        (ops.rmsnorm, (leaf(2, 3, 4), leaf(4)), {"eps": 0.5}),
        (ops.swiglu, (leaf(2, 3), leaf(2, 3)), {}),
        (ops.softmax, (leaf(2, 3),), {"temperature": 2.0}),
    ],
)
def test_opcheck(op, arguments, attributes):
    assert set(torch.library.opcheck(op, arguments, attributes).values()) == {"SUCCESS"}


@on_both_paths
def test_a_gradient_that_the_backward_op_lacks_is_an_error(ops):
    table, ids, gain, bias = looking_up()
    with pytest.raises(RuntimeError, match="a gradient reached norm of look_up, but look_up_back"):
        ops.look_up(table, ids, gain, bias)[2].backward()
    with pytest.raises(RuntimeError, match="gain of look_up needs a gradient, but look_up_back"):
        ops.look_up(table, ids, gain.requires_grad_())[1].backward()


@on_both_paths
def test_a_second_derivative_is_an_error(ops):
    x = leaf(3)
    (first,) = torch.autograd.grad(ops.softmax(x)[0], x, create_graph=True)
    with pytest.raises(RuntimeError, match="softmax has no second derivative"):
        (first + x).sum().backward()


@pytest.mark.parametrize("softmax", [ops.softmax, library.softmax])
@pytest.mark.filterwarnings("ignore")
def test_forward_mode_is_an_error(softmax):
    x = torch.randn(3)
    with forward_ad.dual_level():
        torch.testing.assert_close(softmax(x), x.softmax(0))
        with pytest.raises((RuntimeError, ValueError), match="no forward-mode derivative"):
            softmax(forward_ad.make_dual(x, x))
    with pytest.raises((RuntimeError, ValueError), match="no forward-mode derivative"):
        torch.func.jvp(softmax, (x,), (x,))


def test_a_gradient_does_not_vanish_in_an_inout():
    x, total = leaf(3), torch.zeros(3)
    ops.add_into(total, x)
    torch.testing.assert_close(total, x)
    with pytest.raises(RuntimeError, match="add_into has no autograd formula, as it writes"):
        (total + x).sum().backward()
    saved = torch.ones(3)
    product = (x * saved).sum()
    ops.add_into(saved, torch.ones(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_a_formula_of_the_users_own_replaces_the_backward_op():
    softmax, x = library.torch("own_formula").softmax, leaf(3)
    softmax.register_autograd(lambda ctx, d_y: 7 * d_y)
    assert gradients(softmax(x).sum(), [x])[0].tolist() == [7] * 3
    torch.library.register_autograd("own_formula::softmax", lambda ctx, d_y: 8 * d_y)
    assert gradients(softmax(x).sum(), [x])[0].tolist() == [8] * 3


def test_an_ordinary_call_makes_a_node_that_keeps_only_what_the_backward_op_takes():
    x = leaf(3) * 2
    y = ops.softmax(x)
    assert y.grad_fn.name() == "softmaxBackward"  # not the one of torch.library
    loss, kept = y[0], [weakref.ref(x), weakref.ref(y)]
    y.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    del x
    assert kept[0]() is None
    with torch.no_grad():
        assert not ops.swiglu(leaf(3), leaf(3)).requires_grad
    y, kept = None, weakref.ref(ops.softmax(leaf(3)))
    assert kept() is None


class Noting(TorchDispatchMode):
    seen = ()

    def __torch_dispatch__(self, op, types, arguments=(), named=None):
        self.seen += (op,)
        return op(*arguments, **named or {})


def under_a_mode(function, x):
    with Noting() as mode:
        y = function(x)
    assert mode.seen
    return y


def in_a_frame_that_dynamo_skips(function, x):
    skipped = torch.compiler.disable(lambda x: function(x), recursive=False)
    return torch.compile(lambda x: skipped(x + 0), backend="eager")(x)


@pytest.mark.parametrize(
    "call",
    [
        lambda function, x: function(x.T.contiguous().T),
        lambda function, x: function(torch._neg_view(x)),
        lambda function, x: checkpoint(function, x, use_reentrant=False),
        lambda function, x: checkpoint(function, x, use_reentrant=True),
        lambda function, x: torch.vmap(function)(x),
        lambda function, x: torch.vmap(lambda row: row * function(x[0]))(x),
        under_a_mode,
        in_a_frame_that_dynamo_skips,
    ],
)
def test_a_gradient_survives_what_surrounds_the_call(call):
    x, weight = leaf(2, 3), torch.randn(2, 3)
    found = []
    for function in (ops.softmax, lambda x: x.softmax(-1)):
        y, x.grad = call(function, x), None
        y.backward(weight)
        found.append((y, x.grad))
    torch.testing.assert_close(*found)


def test_a_graph_outlives_the_registration_of_its_ops():
    x = leaf(3)
    y = library.torch("twice").softmax(x)
    library.torch("twice")
    torch.testing.assert_close(gradients(y[0], [x]), gradients(x.softmax(0)[0], [x]))


def test_the_dispatchers_other_features_see_a_call():
    x = torch.randn(2, 3)
    torch.testing.assert_close(torch.vmap(ops.softmax)(x), x.softmax(1))
    torch.testing.assert_close(torch.func.functionalize(ops.softmax)(x), x.softmax(1))
    with torch.inference_mode():
        torch.testing.assert_close(ops.softmax(x.T), x.T.softmax(1))
        torch.testing.assert_close(ops.softmax(torch._neg_view(x)), (-x).softmax(1))
        with Noting() as mode:
            ops.softmax(x)
        assert mode.seen == (ops.softmax.default,)
    with torch.device("meta"):
        assert ops.softmax(x).is_cpu and library.softmax(x).is_cpu


@pytest.mark.parametrize("row", [0, 1])
def test_tensors_without_memory_are_refused(row):
    x, freed = torch.randn(2, 3), torch.randn(2, 3)[row]
    for transform in (torch.func.functionalize, torch.vmap, torch.func.grad):
        with pytest.raises(ValueError, match="softmax: x "):
            transform(lambda x: library.softmax(x[row]).sum())(x)
    freed.untyped_storage().resize_(0)
    for softmax in (library.softmax, ops.softmax):
        with pytest.raises((ValueError, RuntimeError), match="memory"):
            softmax(freed)


@pytest.mark.parametrize("device", ["cpu", None])
def test_a_kernel_of_the_users_own_replaces_the_librarys(device):
    softmax, x = library.torch("own_kernel").softmax, torch.ones(2)
    softmax.register_kernel(device)(lambda x, **_: 7 * x)
    softmax.register_kernel("cuda", lambda x, **_: 8 * x)
    with torch.inference_mode():
        assert softmax(x).tolist() == [7, 7]
    assert softmax(x).tolist() == softmax(x.clone().requires_grad_()).tolist() == [7, 7]
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(softmax, (x,), (x,))


@pytest.mark.parametrize("lacking", ["_lib", "_op_dk", "exchange"])
@pytest.mark.filterwarnings("ignore")
def test_the_guards_need_no_private_name_and_no_exchange_api(monkeypatch, lacking):
    def has(thing, name):
        return name != lacking and hasattr(thing, name)

    monkeypatch.setattr(custom_ops, "hasattr", has, raising=False)
    monkeypatch.setattr(native, "takes_torch", lambda: lacking != "exchange")
    library.torch(f"without_{lacking}")
    plain, x, total = library.torch(f"without_{lacking}"), leaf(3), torch.zeros(3)
    torch.testing.assert_close(*(gradients(y[0], [x]) for y in (plain.softmax(x), x.softmax(0))))
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(plain.softmax, (total,), (total,))
    plain.add_into(total, x)
    with pytest.raises(RuntimeError, match="add_into has no autograd formula"):
        (total + x).sum().backward()


def test_only_a_whole_exchange_api_of_the_known_version_is_used():
    def table(major, older=0, describe=1):
        return (ctypes.c_uint64 * 7)(major, older, 1, 1, 1, describe, 1)

    known = table(1)
    tables = known, table(2, ctypes.addressof(known)), table(2), table(1, describe=0)
    found = [native.usable_exchange(ctypes.addressof(each)) for each in tables]
    assert found == [ctypes.addressof(known)] * 2 + [None] * 2 and native.takes_torch()


def test_a_function_keeps_its_definition_in_a_cycle():
    softmax = library.threads(3).softmax
    vars(softmax.__self__).clear()  # as the collector may, before it frees the function
    gc.collect()
    assert softmax.__name__ == "softmax" and softmax.__doc__.startswith("softmax(")


def test_a_meta_tensor_among_real_ones_is_refused():
    real, meta = torch.ones(3), torch.ones(3, device="meta")
    for op in (ops.rmsnorm, ops.add_into):
        with pytest.raises(ValueError, match="its tensors are on cpu and meta"):
            op(real, meta)
    assert ops.rmsnorm(meta, meta).is_meta


def test_an_empty_batch_gives_gradients_of_zero():
    x, weight = leaf(0, 4), leaf(4)
    ops.rmsnorm(x, weight).sum().backward()
    assert x.grad.shape == (0, 4) and weight.grad.tolist() == [0] * 4
