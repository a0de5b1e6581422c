"""Checks of the losses' tensors, shared by the operators, the modules and the oracle."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .checks import FLOAT_TYPES, being_traced, check_device, check_tensor
from .loss_options import LossOptions, activation_for

LABEL_TYPES = (*FLOAT_TYPES, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# PyTorch has few operators for these. No label is so large that float64 would round it.
_WIDENED = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.float64}
_ACCEPTED_LABELS = (*LABEL_TYPES, *_WIDENED)
_PLAIN = (Tensor, torch.nn.Parameter)
_INTERPOLATIONS = {3: "linear", 4: "bilinear", 5: "trilinear"}  # by rank

ClassWeight = Tensor | Sequence[float] | None


def rounding_slack(dtype: torch.dtype) -> float:
    """How far outside 0–1 resizing can leave a label or a probability. Such a value is clamped."""
    return 2**-9 if dtype == torch.float16 else 2**-6 if dtype == torch.bfloat16 else 2**-16


def unwrapped(tensor: Tensor) -> Tensor:
    """Without the metadata of a subclass such as MONAI's `MetaTensor`, which means nothing for a loss."""
    kind = type(tensor)
    if kind in _PLAIN or kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return tensor
    return tensor.as_subclass(Tensor)


def _check_shapes(input: torch.Size, target: torch.Size, upsample: bool) -> None:
    batch, classes, *sides = input
    leading = 2 if len(target) == len(input) else 1
    matches = (
        len(target) - leading == len(sides)
        and target[0] == batch
        and (leading == 1 or target[1] == classes or target[1] == 1)
    )
    if matches and target[leading:] == input[2:]:
        return
    if not (matches and upsample):
        raise ValueError(
            f"target must have input's shape {tuple(input)}, or be a class map of shape "
            f"{(batch, *sides)} or {(batch, 1, *sides)}{', or be larger' if upsample else ''}, "
            f"got {tuple(target)}{'; upsample=True takes smaller logits' if matches else ''}"
        )
    if len(input) not in _INTERPOLATIONS or not all(
        0 < small <= large for small, large in zip(sides, target[leading:], strict=True)
    ):
        raise ValueError(
            "upsample=True needs an input of 1 to 3 spatial axes, none of them empty or larger than "
            f"target's, but input has shape {tuple(input)} and target {tuple(target)}"
        )


def as_label_planes(input: Tensor, target: Tensor) -> Tensor:
    """`target` with a class axis, in one of `LABEL_TYPES`."""
    if target.ndim < input.ndim:
        target = target.unsqueeze(1)
    return target.to(_WIDENED[target.dtype]) if target.dtype in _WIDENED else target


def loss_operands(input: Tensor, target: Tensor, options: LossOptions) -> tuple[Tensor, Tensor]:
    """Check a loss's tensors. Return `input` (N, K, ...) and `target` (N, K or 1, ...) as plain tensors."""
    check_tensor("input", input)
    check_tensor("target", target, _ACCEPTED_LABELS)
    input, target = unwrapped(input), unwrapped(target)
    check_device("target", target, "input", input)
    shape = input.shape
    if len(shape) < 2 or shape[1] == 0:
        raise ValueError(f"input must have shape (N, K, ...) with K >= 1, got {tuple(shape)}")
    if target.requires_grad:
        if torch.is_grad_enabled():
            raise ValueError(
                "target requires grad, but the loss has no gradient for it; pass target.detach()"
            )
        target = target.detach()
    _check_shapes(shape, target.shape, options.upsample)
    target = as_label_planes(input, target)
    if shape[1] == 1:
        if options.activation == "softmax":
            raise ValueError("activation='softmax' needs at least 2 classes, but input has 1")
        if not options.include_background:
            raise ValueError("include_background=False needs at least 2 classes, but input has 1")
    elif options.activation == "auto" and target.shape[1] > 1:
        raise ValueError(
            f"activation='auto' is ambiguous for a target of input's shape with {shape[1]} classes; "
            "choose 'softmax' (one-hot), 'sigmoid' (multi-label) or 'none'"
        )
    return input, target


def is_class_map(input: Tensor, target: Tensor) -> bool:
    """For the results of `loss_operands`."""
    return target.shape[1] != input.shape[1]


def upsampled(input: Tensor, target: Tensor, options: LossOptions) -> Tensor:
    """`input` at `target`'s size, in at least float32."""
    return F.interpolate(
        input.to(torch.promote_types(input.dtype, torch.float32)),
        target.shape[2:],
        mode=_INTERPOLATIONS[input.ndim],
        align_corners=bool(options.align_corners),
    )


def check_class_weight(class_weight: ClassWeight, options: LossOptions, classes: int | None = None) -> None:
    if class_weight is None:
        return
    shape = tuple(class_weight.shape) if isinstance(class_weight, Tensor) else (len(class_weight),)
    background_and_foreground = classes == 1 and shape == (2,) and options.cross_entropy > 0
    if len(shape) != 1 or not (classes is None or shape[0] == classes or background_and_foreground):
        raise ValueError(f"class_weight must hold one number per class ({classes or 'K'}), got shape {shape}")
    if isinstance(class_weight, Tensor):
        if class_weight.requires_grad and torch.is_grad_enabled():
            raise ValueError("class_weight requires grad, but the loss has no gradient for it; detach it")
        if being_traced() or not has_values(class_weight) or not class_weight.is_cpu:
            return  # on a GPU, reading it would sync the host
        class_weight = class_weight.tolist()
    included = class_weight[0 if options.include_background else 1 :]
    if not all(0 <= value < math.inf for value in class_weight) or sum(included) <= 0:
        raise ValueError(
            "class_weight must be finite, at least 0, and above 0 for some included class, "
            f"got {list(class_weight)}"
        )


def has_values(tensor: Tensor) -> bool:
    """False for a meta or fake tensor, and for any tensor under `FakeTensorMode`."""
    return not tensor.is_meta and type(unwrapped(tensor.detach())) is Tensor


def ignored_elements(input: Tensor, target: Tensor, options: LossOptions) -> Tensor:
    """What `ignore_index` masks, broadcastable to `target`."""
    if options.ignore_index is None:
        return torch.zeros_like(target[:, :1], dtype=torch.bool)
    # Widened, or −1 would equal a uint8 255.
    wide = torch.promote_types(target.dtype, torch.float32) if target.is_floating_point() else torch.int64
    ignored = target.to(wide) == options.ignore_index
    return ignored.any(1, keepdim=True) if activation_for(input.shape[1], options) == "softmax" else ignored


def _outside_unit_interval(values: Tensor, slack: float) -> Tensor:
    return (values < -slack) | (values > 1 + slack)


def bad_labels(input: Tensor, target: Tensor, ignored: Tensor) -> Tensor:
    labels = target.float()
    if is_class_map(input, target):
        bad = (labels < 0) | (labels >= input.shape[1]) | (labels != labels.floor())
    else:
        bad = _outside_unit_interval(labels, rounding_slack(target.dtype)) | labels.isnan()
    return bad & ~ignored


def bad_probabilities(values: Tensor, dtype: torch.dtype, ignored: Tensor) -> Tensor:
    """`dtype` is the type that `values` came in."""
    return _outside_unit_interval(values.float(), rounding_slack(dtype)) & ~ignored


def raise_if_out_of_range(input: Tensor, target: Tensor, options: LossOptions) -> None:
    """Name the first value that the loss refuses. Slow, and syncs the host."""
    ignored = ignored_elements(input, target, options)
    if (bad := bad_labels(input, target, ignored)).any():
        class_map = is_class_map(input, target)
        wanted = f"whole numbers from 0 to {input.shape[1] - 1}" if class_map else "values from 0 to 1"
        raise ValueError(
            f"target holds the value {target[bad][0].item()}, but must hold {wanted} "
            f"(ignore_index={options.ignore_index})"
        )
    if options.activation == "none":
        values = input if input.shape[2:] == target.shape[2:] else upsampled(input, target, options)
        if (bad := bad_probabilities(values, input.dtype, ignored)).any():
            raise ValueError(
                f"input holds the value {values[bad][0].item()}, but activation='none' takes "
                "probabilities from 0 to 1"
            )


def cross_entropy_activation(input: Tensor) -> str:
    """As in `F.cross_entropy`, a target of the input's shape holds probabilities of exclusive classes."""
    return "softmax" if isinstance(input, Tensor) and input.ndim > 1 and input.shape[1] > 1 else "auto"
