"""A small model with a layer and a loss, and how to compare its training steps."""

from contextlib import ExitStack, contextmanager
from itertools import product
from unittest import mock

import torch
from torch import nn

import btrkernels
from btrkernels import backends


class Segmenter(nn.Module):
    """Images and labels to a loss, through both kernels and a bias."""

    def __init__(self, **loss_options):
        super().__init__()
        self.stem = nn.Conv2d(1, 4, 1)
        self.context = btrkernels.MSC(4, 3, bias=True)
        self.head = nn.Conv2d(4, 3, 1)
        self.loss = btrkernels.ModifiedFocalTverskyLoss(**loss_options)

    def forward(self, images, labels):
        return self.loss(self.head(self.context(self.stem(images))), labels)


def batch(count=2, height=5, width=6):
    return torch.randn(count, 1, height, width), torch.randint(3, (count, height, width))


def step(model, *inputs, forward=None):
    """The loss, then the gradient of every parameter that has one."""
    model.zero_grad()
    loss = (model if forward is None else forward)(*inputs)
    loss.backward()
    return [loss.detach(), *(p.grad for p in model.parameters() if p.requires_grad)]


def with_random_biases(layer):
    for name, parameter in layer.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.2)
    return layer


def amplified(layer, factor=10):
    """With weights far above any sensible `max_gain`."""
    for weight in layer.parameters():
        weight.detach().mul_(factor)
    return layer


@contextmanager
def recorded_backends(
    kernels=("sweep", "sweep_adjoint", "weight_gradient", "tversky_sums", "tversky_gradient"),
):
    """The names of the CPU's back ends whose `kernels` run, on any thread, inside the block."""
    used, spies = set(), {}
    with ExitStack() as stack:
        for name, kernel in product(("cpu", "torch"), kernels):
            backend = backends.load(name)
            spy = mock.patch.object(backend, kernel, wraps=getattr(backend, kernel))
            spies[stack.enter_context(spy)] = name
        yield used
    used.update(name for spy, name in spies.items() if spy.called)
