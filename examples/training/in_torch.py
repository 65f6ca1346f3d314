"""Trains one network with PyTorch's own ops, with the wheel's, and with the wheel's compiled."""

from functools import partial
from types import SimpleNamespace

import layers
import torch
from torch.nn import functional

OWN = SimpleNamespace(
    rmsnorm=lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5),
    swiglu=lambda gate, up: functional.silu(gate) * up,
    softmax=lambda x: x.softmax(-1),
)


def network(ops, x, gain, gate, up, down):
    x = ops.rmsnorm(x, gain)
    return ops.softmax(ops.swiglu(x @ gate, x @ up) @ down)


def train(name, predict):
    torch.manual_seed(0)
    x, labels = torch.randn(64, 16), torch.randint(4, (64,))
    weights = [torch.ones(16), *(torch.randn(s) / 4 for s in [(16, 32), (16, 32), (32, 4)])]
    optimizer = torch.optim.SGD([each.requires_grad_() for each in weights], lr=0.2)
    losses = []
    for _ in range(50):
        optimizer.zero_grad()
        loss = functional.nll_loss(predict(x, *weights).log(), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"{name}: the loss went from {losses[0]:.6f} to {losses[-1]:.6f}")


train("PyTorch", partial(network, OWN))
train("kforge", partial(network, layers.torch))
train("kforge, compiled", partial(torch.compile(network, fullgraph=True), layers.torch))
