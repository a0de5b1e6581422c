"""The parity check of the losses."""

from collections.abc import Iterator

import torch

from ... import reference
from ..base import Backend
from ..loss_contract import LossTerms
from .operands import Operands, relative_error

LOSS_SHAPE = (2, 3, 1500)


def _errors(backend: Backend, operands: Operands, activation: str) -> Iterator[float]:
    logits, scores = operands.draw(*LOSS_SHAPE).requires_grad_(), operands.draw(*LOSS_SHAPE)
    target = scores > 0 if activation == "sigmoid" else scores.argmax(1)
    terms = LossTerms(activation, 0.25, 0.75, modified=True, per_image=False, ignore_index=None)
    scale, gamma, smooth = 1024, 1.25, 1.0  # the scale keeps float16 gradients normal
    want = scale * reference.tversky_loss(logits, target, gamma=gamma, smooth=smooth, **terms._asdict())

    input, labels = operands.send(logits), target.to(operands.work.device)
    sums = backend.tversky_sums(input, labels, terms)
    got = backend.tversky_algebra(sums, scale / LOSS_SHAPE[1], gamma, smooth)
    gradient = backend.tversky_gradient(input, labels, sums, terms)
    yield from map(relative_error, (got, gradient), (want, *torch.autograd.grad(want, logits)))


def loss_errors(backend: Backend, operands: Operands) -> Iterator[float]:
    for activation in ("sigmoid", "softmax"):
        yield from _errors(backend, operands, activation)
