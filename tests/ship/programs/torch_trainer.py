"""Gradients under PyTorch. test_hosts.py runs this in the process of torch_user.py."""

import os

import pytest
import torch
from torch.autograd import forward_ad

import kforge

library = kforge.load(os.environ["TRAINABLE_LIBRARY"])
library.torch("trainable")
ops = torch.ops.trainable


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


@pytest.mark.parametrize("last", [lambda bias: [bias], lambda bias: [None], lambda bias: []])
@pytest.mark.parametrize("attributes", [{}, {"slope": 2}])
@pytest.mark.parametrize(
    "loss", [lambda y, total, *_: y.sin().sum() * total, lambda y, *_: y.sum()]
)
def test_gradients_are_pytorchs(last, attributes, loss):
    *arguments, bias = looking_up()
    arguments += last(bias)
    ours, theirs = (loss(*each(*arguments, **attributes)) for each in (ops.look_up, look_up))
    torch.testing.assert_close(gradients(ours, arguments), gradients(theirs, arguments))


def test_an_output_that_the_loss_leaves_out_counts_as_zero():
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


def test_narrow_weights_and_leading_dimensions_that_differ():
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


def test_a_gradient_that_the_backward_op_lacks_is_an_error():
    table, ids, gain, bias = looking_up()
    with pytest.raises(RuntimeError, match="a gradient reached norm of look_up, but look_up_back"):
        ops.look_up(table, ids, gain, bias)[2].backward()
    with pytest.raises(RuntimeError, match="gain of look_up needs a gradient, but look_up_back"):
        ops.look_up(table, ids, gain.requires_grad_())[1].backward()


def test_a_second_derivative_is_an_error():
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
    softmax(x).sum().backward()
    assert x.grad.tolist() == [7] * 3


def test_the_dispatchers_other_features_see_a_call():
    x = torch.randn(2, 3)
    torch.testing.assert_close(torch.vmap(ops.softmax)(x), x.softmax(1))
    torch.testing.assert_close(torch.func.functionalize(ops.softmax)(x), x.softmax(1))
    with torch.inference_mode():
        torch.testing.assert_close(ops.softmax(x.T), x.T.softmax(1))
    with torch.device("meta"):
        assert ops.softmax(x).is_cpu and library.softmax(x).is_cpu
