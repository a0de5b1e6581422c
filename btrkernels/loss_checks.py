"""The losses' argument checks, shared by the operators, the modules and the oracle."""

import math
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from .checks import FLOAT_TYPES, check_choice, check_device, check_tensor

LABEL_TYPES = (*FLOAT_TYPES, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
ACTIVATIONS = ("auto", "sigmoid", "softmax", "none")

ClassWeight = Tensor | Sequence[float] | None


def check_loss_options(
    alpha: float,
    beta: float,
    gamma: float,
    modified: bool,
    activation: str,
    smooth: float,
    ignore_index: int | None,
) -> None:
    for name, value in (("alpha", alpha), ("beta", beta), ("smooth", smooth)):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, got {value}")
    if not 0 < gamma < math.inf:
        raise ValueError(f"gamma must be finite and above 0, got {gamma}")
    if modified and alpha > beta:
        raise ValueError(f"modified=True needs alpha <= beta, got alpha={alpha} and beta={beta}")
    check_choice("activation", activation, ACTIVATIONS)
    if ignore_index is not None and not isinstance(ignore_index, (int, Integral, torch.SymInt)):
        raise TypeError(f"ignore_index must be an integer or None, got {ignore_index!r}")


def loss_operands(
    input: Tensor, target: Tensor, activation: str, include_background: bool
) -> tuple[Tensor, Tensor, str]:
    """Check a loss's tensors. Return `input` as (N, K, pixels), `target` in that shape or as a class map
    (N, pixels), and the activation with "auto" resolved."""
    check_tensor("input", input)
    check_tensor("target", target, LABEL_TYPES)
    check_device("target", target, "input", input)
    if input.ndim < 2 or input.shape[1] == 0:
        raise ValueError(f"input must have shape (N, K, ...) with K >= 1, got {tuple(input.shape)}")
    if target.requires_grad:
        if torch.is_grad_enabled():
            raise ValueError(
                "target requires grad, but the loss has no gradient for it; pass target.detach()"
            )
        target = target.detach()
    batch, classes, *sides = input.shape
    full_shape = target.shape == input.shape
    if not (full_shape or target.shape == (batch, *sides) or target.shape == (batch, 1, *sides)):
        raise ValueError(
            f"target must have input's shape {tuple(input.shape)}, or be a class map of shape "
            f"{(batch, *sides)} or {(batch, 1, *sides)}, got {tuple(target.shape)}"
        )
    if classes == 1 and activation == "softmax":
        raise ValueError("activation='softmax' needs at least 2 classes, but input has 1")
    if classes == 1 and not include_background:
        raise ValueError("include_background=False needs at least 2 classes, but input has 1")
    if activation == "auto":
        if full_shape and classes > 1:
            raise ValueError(
                f"activation='auto' is ambiguous for a target of input's shape with {classes} classes; "
                "choose 'softmax' (one-hot), 'sigmoid' (multi-label) or 'none'"
            )
        activation = "sigmoid" if classes == 1 else "softmax"
    pixels = math.prod(sides)
    target = target.reshape((batch, classes, pixels) if full_shape or classes == 1 else (batch, pixels))
    return input.reshape(batch, classes, pixels), target, activation


def check_class_weight(
    class_weight: ClassWeight, include_background: bool, classes: int | None = None
) -> None:
    if class_weight is None:
        return
    shape = tuple(class_weight.shape) if isinstance(class_weight, Tensor) else (len(class_weight),)
    if len(shape) != 1 or (classes is not None and shape[0] != classes):
        raise ValueError(f"class_weight must hold one number per class ({classes or 'K'}), got shape {shape}")
    if isinstance(class_weight, Tensor):
        if class_weight.requires_grad and torch.is_grad_enabled():
            raise ValueError("class_weight requires grad, but the loss has no gradient for it; detach it")
        if not class_weight.is_cpu or torch.compiler.is_compiling():
            return  # reading it would sync the host
        class_weight = class_weight.tolist()
    included = class_weight[0 if include_background else 1 :]
    if not all(0 <= value < math.inf for value in class_weight) or sum(included) <= 0:
        raise ValueError(
            "class_weight must be finite, at least 0, and above 0 for some included class, "
            f"got {list(class_weight)}"
        )


def ignored_elements(target: Tensor, ignore_index: int | None, activation: str) -> Tensor:
    """What `ignore_index` masks, broadcastable to (N, K, pixels)."""
    if ignore_index is None:
        ignored = torch.zeros_like(target, dtype=torch.bool)
    else:  # widened, or -1 would equal a uint8 255
        ignored = (
            target.to(
                torch.promote_types(target.dtype, torch.float32)
                if target.is_floating_point()
                else torch.int64
            )
            == ignore_index
        )
    if target.ndim == 2:
        return ignored[:, None]
    return ignored.any(1, keepdim=True) if activation == "softmax" else ignored


def out_of_range(input: Tensor, target: Tensor, ignored: Tensor, activation: str) -> tuple[Tensor, Tensor]:
    """Masks of the labels, and of the probabilities, that the loss refuses."""
    labels = target.to(torch.promote_types(target.dtype, torch.float32))
    if target.ndim == 2:
        valid = ((labels >= 0) & (labels < input.shape[1]) & (labels == labels.floor()))[:, None]
    else:
        valid = (labels >= 0) & (labels <= 1)
    bad_input = ((input < 0) | (input > 1)) if activation == "none" else torch.zeros_like(ignored)
    return ~valid & ~ignored, bad_input & ~ignored


def raise_if_out_of_range(input: Tensor, target: Tensor, ignore_index: int | None, activation: str) -> None:
    """Name the first value that the loss refuses. Slow, and syncs the host."""
    ignored = ignored_elements(target, ignore_index, activation)
    bad_label, bad_input = out_of_range(input, target, ignored, activation)
    if bad_label.any():
        value = target[bad_label.reshape(target.shape)][0].item()
        wanted = f"whole numbers from 0 to {input.shape[1] - 1}" if target.ndim == 2 else "values from 0 to 1"
        raise ValueError(
            f"target holds the value {value}, but must hold {wanted} (ignore_index={ignore_index})"
        )
    if bad_input.any():
        raise ValueError(
            f"input holds the value {input[bad_input][0].item()}, but activation='none' takes "
            "probabilities from 0 to 1"
        )
