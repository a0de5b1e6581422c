"""Comparing a back end's loss with the float64 oracle."""

import torch

import btrkernels
from btrkernels import reference
from tests.ops.parity import assert_close


def run_loss(function, input, target, device="cpu", dtype=None, scale=1.0, **options):
    """The loss and its gradient. Each of several losses gets a weight of its own."""
    input = input.detach().to(device, dtype).requires_grad_()
    loss = function(input, target.to(device), **options)
    upstream = scale * torch.arange(1, loss.numel() + 1).view(loss.shape).to(loss)
    return [loss, *torch.autograd.grad(loss, input, upstream)]


def oracle_loss(input, target, **options):
    return run_loss(reference.tversky_loss, input, target, dtype=torch.float64, **options)


def check_loss(backend, input, target, **options):
    got = run_loss(btrkernels.tversky_loss, input, target, backend.device, **options)
    assert_close(got, oracle_loss(input, target, **options))
    return got
