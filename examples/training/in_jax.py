"""Trains one network with JAX's own ops, and with the wheel's."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import layers
import numpy as np

OWN = SimpleNamespace(
    rmsnorm=lambda x, weight: x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * weight,
    swiglu=lambda gate, up: jax.nn.silu(gate) * up,
    softmax=jax.nn.softmax,
)


def train(name, ops):
    def loss_of_one(weights, x, label):
        gain, gate, up, down = weights
        x = ops.rmsnorm(x, gain)
        return -jnp.log(ops.softmax(ops.swiglu(x @ gate, x @ up) @ down)[label])

    @jax.jit
    @jax.value_and_grad
    def step(weights):
        return jax.vmap(loss_of_one, (None, 0, 0))(weights, x, labels).mean()

    rng = np.random.default_rng(0)
    x, labels = rng.standard_normal((64, 16), np.float32), rng.integers(4, size=64)
    weights = [np.ones(16, np.float32)]
    weights += [rng.standard_normal(s, np.float32) / 4 for s in [(16, 32), (16, 32), (32, 4)]]
    losses = []
    for _ in range(50):
        loss, gradients = step(weights)
        weights = [w - 0.2 * np.asarray(g) for w, g in zip(weights, gradients, strict=True)]
        losses.append(loss)
    print(f"{name}: the loss went from {losses[0]:.6f} to {losses[-1]:.6f}")


train("JAX", OWN)
train("kforge", layers.jax)
