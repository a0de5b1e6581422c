"""The parity check of the losses."""

from collections.abc import Iterator
from itertools import product

import torch

from ... import reference
from ...loss_options import LossOptions
from ..base import Backend
from ..loss_contract import LossVariant
from .operands import Operands, relative_error

LOSS_SHAPE = (2, 3, 1155)  # more than a block's pixels, and no whole number of vectors
_SIDES, _SMALLER_SIDES = (15, 77), (3, 20)
_IGNORED = 100
_SCALE = 1024  # keeps float16 gradients normal


def loss_variants(dtype: torch.dtype) -> list[LossVariant]:
    """Between them they run every kernel that takes an input of this type."""
    label_types = dict.fromkeys([torch.uint8, torch.float32, dtype])
    variants = [LossVariant("sigmoid", "mask", t, False, e) for t, e in product(label_types, (False, True))]
    forms = (
        ("softmax", "class map", torch.int64),
        ("softmax", "planes", dtype),
        ("sigmoid", "planes", torch.bool),
    )
    return [LossVariant(*form, upsample, True) for form, upsample in product(forms, (True, False))] + variants


def _errors(backend: Backend, operands: Operands, variant: LossVariant, strided: bool) -> Iterator[float]:
    classes = 1 if variant.labels == "mask" else LOSS_SHAPE[1]
    x = operands.draw(LOSS_SHAPE[0], classes, *(_SMALLER_SIDES if variant.upsample else _SIDES))
    scores = operands.draw(LOSS_SHAPE[0], classes, *_SIDES)
    if variant.activation == "none":
        # |p − 1/2| ≤ 1/4 < |y − 1/2|, since with soft labels the loss is not differentiable at p = y.
        x, scores = 0.5 + (8 * x).round() / 64, torch.where(scores > 0, 1.75, -0.25)
    x.requires_grad_()
    if variant.labels == "class map":
        target = scores.argmax(1, keepdim=True)
    else:
        target = scores.abs() / 2 if variant.label_type.is_floating_point else scores > 0
    target = target.to(variant.label_type)
    if variant.label_type != torch.bool:
        target[..., ::7] = _IGNORED
    options = LossOptions(0.25, 0.75, 1.25, True, variant.activation, smooth=1.0, ignore_index=_IGNORED)
    options = options._replace(upsample=variant.upsample)
    if variant.extras and variant.activation == "none":
        options = options._replace(soft_labels=variant.labels != "class map")
    elif variant.extras:
        options = options._replace(cross_entropy=0.5, focal=1.5)
    want = reference.tversky_loss(x, target, **options._asdict())

    input, labels = operands.send(x), target.to(operands.work.device)
    if strided:
        labels = labels.repeat_interleave(2, -1)[..., ::2]
    got, slopes = backend.tversky_loss(input, labels, None, options)
    gradient = backend.tversky_gradient(input, labels, slopes, slopes.new_full((), _SCALE), options)
    yield from map(relative_error, (got, gradient), (want, *torch.autograd.grad(_SCALE * want, x)))


def loss_errors(backend: Backend, operands: Operands) -> Iterator[float]:
    """For the workload's variant, or for all of them if it names none."""
    variant = operands.work.variant
    if isinstance(variant, LossVariant):
        yield from _errors(backend, operands, variant, strided=False)
        if variant.labels == "mask":  # a dense mask may have kernels of its own
            yield from _errors(backend, operands, variant, strided=True)
    else:
        for variant in loss_variants(operands.work.dtype):
            yield from _errors(backend, operands, variant, strided=False)
