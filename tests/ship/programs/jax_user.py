"""Libraries under JAX. test_hosts.py runs this in a process of its own."""

import os
from pathlib import Path

import every_op
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kforge
from kforge.runtime.errors import LoadError

ops, trainable = every_op.jax(), kforge.load(os.environ["TRAINABLE_LIBRARY"]).jax()
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), actual, expected)


def look_up(table, ids, gain, bias=None, slope=0.25):
    y = jax.nn.leaky_relu(table[ids], slope) * gain
    return y if bias is None else y + bias, table[ids].sum()


def looking_up():
    return normal(5, 3), np.array([4, 1, 4], np.int32), normal(3)


def test_results_are_the_plain_calls():
    x, weight = normal(2, 3, 5), normal(5).astype(jnp.bfloat16)
    y = ops.rmsnorm(jnp.asarray(x), weight=weight, eps=0.5)
    assert isinstance(y, jax.Array) and np.array_equal(y, every_op.rmsnorm(x, weight, eps=0.5))
    assert ops.fill_from(1.5, 2, checked=False).tolist() == [-1.5]
    blocks = np.zeros((2, 1), every_op.q8_0)
    blocks["d"], blocks["qs"][1] = 0.5, 4
    assert ops.matvec(blocks, np.ones(32, np.float32)).tolist() == [0, 64]


def test_an_inout_is_returned_and_the_callers_array_stays():
    rows, signs = np.array([[1, 2, 3, 5]], np.int8), np.array([False, True])
    cache = jnp.zeros((3, 2), jnp.int32)
    with jax.enable_x64():
        _, total, after = jax.jit(lambda c: ops.append(rows, signs, c, 2, negate=True))(cache)
    assert (total.item(), after.tolist(), cache.any()) == (3, [[0, 0], [0, 0], [1, 2]], False)


def test_threads_wide_types_and_outputs_that_only_the_caller_knows():
    x, wide = np.ones(4, np.float32), jax.ShapeDtypeStruct((4,), np.float64)
    with jax.enable_x64():
        assert every_op.threads(3).jax().smooth(x.astype(float), x.astype(float))[1] == 3
        assert ops.widen(x, out=wide).dtype == np.float64
    with pytest.raises(ValueError, match=r"y is float64, which needs .*jax_enable_x64"):
        ops.widen(x, out=wide)
    with pytest.raises(ValueError, match="pass out="):
        ops.widen(x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ops.rmsnorm(x.astype("f2"), x[0]), TypeError, "x must be f32, but is f16"),
        (lambda x: ops.rmsnorm(x.astype("c8"), x[0]), TypeError, "x has the dtype complex64"),
        (lambda x: ops.rmsnorm(x, x[0, 1:]), ValueError, r"weight must be W\[D\] with D = 3"),
        (lambda x: ops.rmsnorm(x, x[0], eps=0), ValueError, "eps > 0 is false"),
        (lambda x: ops.rmsnorm(x, x[0], eps=x[0, 0]), TypeError, "eps is traced"),
        (lambda x: ops.rmsnorm(x, [1.0]), TypeError, "weight must be an array"),
        (lambda x: jax.grad(lambda x: ops.rmsnorm(x, x[0]).sum())(x), RuntimeError, "`backward`"),
    ],
)
def test_a_wrong_call_is_refused_while_it_is_traced(call, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, normal(2, 3))


def test_a_refusal_at_run_time_has_the_entry_points_words():
    with pytest.raises(jax.errors.JaxRuntimeError, match="matvec: no kernel takes this call"):
        ops.matvec(normal(1, 32), normal(32)).block_until_ready()


@pytest.mark.parametrize("bias", [None, normal(3)])
def test_gradients_are_jaxs_under_jit_and_vmap(bias):
    _, ids, gain = looking_up()

    def gradients(function):
        def loss(table, bias):
            y, total, *_ = function(table, ids, gain, bias, slope=2)
            return jnp.sin(y).sum() * total

        return jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (0, None)))(tables, bias)

    tables = normal(2, 5, 3)
    with jax.enable_x64():
        assert_close(gradients(trainable.look_up), gradients(look_up))


def test_an_output_that_the_loss_leaves_out_counts_as_zero():
    with jax.enable_x64():
        gradient = jax.grad(lambda *given: trainable.look_up(*given)[1])(*looking_up())
    assert gradient[:, 0].tolist() == [0, 1, 0, 0, 2]


def test_derivatives_that_the_library_lacks_are_errors():
    def first(x):
        return trainable.softmax(x)[0]

    with pytest.raises(RuntimeError, match="a gradient reached norm of look_up"):
        jax.eval_shape(jax.grad(lambda *given: trainable.look_up(*given)[2]), *looking_up())
    with pytest.raises(RuntimeError, match="gain of look_up needs a gradient"):
        jax.eval_shape(jax.grad(lambda *given: trainable.look_up(*given)[1], 2), *looking_up())
    with pytest.raises(RuntimeError, match="softmax has no second derivative"):
        jax.eval_shape(jax.grad(lambda x: jax.grad(first)(x).sum()), normal(3))
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(first, [normal(3)], [normal(3)])


def test_an_op_without_a_gradient_may_stand_where_none_flows():
    x = normal(3)
    gradient = jax.grad(lambda x: (jax.lax.stop_gradient(ops.rmsnorm(x, x)) * x).sum())(x)
    assert_close(gradient, every_op.rmsnorm(x, x))


def test_a_released_library_says_that_it_has_no_handler():
    with pytest.raises(LoadError, match="no handler for JAX"):
        kforge.load(Path(__file__).parents[2] / "released/stored/libops.so").jax()


def test_an_empty_batch_gives_gradients_of_zero():
    gradient = jax.grad(lambda weight: trainable.rmsnorm(normal(0, 4), weight).sum())
    assert gradient(normal(4)).tolist() == [0] * 4
