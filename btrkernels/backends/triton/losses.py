"""The losses' buffers and launches."""

import torch
from torch import Tensor

from ...loss_checks import is_class_map, rounding_slack
from ...loss_options import LossOptions
from ..base import Backend
from ..interpolation import axis
from ..loss_contract import SLOPES, SUMS
from . import launch, loss_gradient, loss_sums, plans

UPSAMPLED_STEPS = 16  # blocks of pixels in one row of partial sums, which keeps those far below the full size
CELLS, BAND = 16, 8  # of the source, that a program of the upsampled gradient goes over
_PADDED_SUMS = 8


def _as_planes(tensor: Tensor, options: LossOptions) -> Tensor:
    """(N, K, rows, columns)"""
    return tensor if options.upsample else tensor.view(*tensor.shape[:2], 1, -1)


def _named(prefix: str, names: tuple[str, ...], values: tuple[int, ...]) -> dict[str, int]:
    return {f"{prefix}_{name}": value for name, value in zip(names, values, strict=True)}


def _strides(prefix: str, planes: Tensor) -> dict[str, int]:
    return _named(prefix, ("image", "class", "row", "column"), planes.stride())


class _Call:
    """What both kernels take."""

    def __init__(self, input: Tensor, target: Tensor, options: LossOptions) -> None:
        input, target = _as_planes(input, options), _as_planes(target, options)
        self.batch, classes, self.source_height, self.source_width = input.shape
        height, width = target.shape[2:]
        self.pixels = height * width
        block_classes, self.block_pixels = plans.loss(classes, self.pixels, options.upsample)
        self.tensors = input, target.view(torch.uint8) if target.dtype == torch.bool else target
        # Without upsampling these are unused, and constants spare Triton their specialisations.
        rows = axis(self.source_height, height, options.align_corners) if options.upsample else (1, 1, 1)
        columns = axis(self.source_width, width, options.align_corners) if options.upsample else (1, 1, 1)
        self.arguments = {
            **_strides("input", input),
            **_strides("target", target),
            **_named("row", ("step", "start", "unit"), rows),
            **_named("column", ("step", "start", "unit"), columns),
            "height": height,
            "width": width,
            "source_height": self.source_height,
            "source_width": self.source_width,
            "alpha": float(options.alpha),
            "beta": float(options.beta),
            "focal": float(options.focal),
            "K": classes,
            "CLASS_MAP": is_class_map(input, target),
            "BOOL": target.dtype == torch.bool,
            "IGNORE": options.ignore_index,
            "UPSAMPLE": options.upsample,
            "ACTIVATION": options.activation,
            "MODIFIED": options.modified,
            "SOFT": options.soft_labels,
            "CROSS_ENTROPY": options.cross_entropy != 0,
            "FOCAL": options.focal != 0,
            "BLOCK_K": block_classes,
            "BLOCK_P": self.block_pixels,
            "num_warps": 8 if options.upsample else 4,
            # A softmax computes each logit and slope twice, and the two must cancel exactly.
            "enable_fp_fusion": False,
        }


class TritonLosses(Backend):
    def tversky_sums(self, input: Tensor, target: Tensor, options: LossOptions) -> Tensor:
        call = _Call(input, target, options)
        blocks = plans.ceil_div(call.pixels, call.block_pixels)
        steps = min(blocks, UPSAMPLED_STEPS) if options.upsample else 1
        programs, groups = call.batch * plans.ceil_div(blocks, steps), call.batch if options.per_image else 1
        shape = groups, programs // groups, input.shape[1], _PADDED_SUMS
        partial = input.new_zeros(shape, dtype=torch.float32)
        slacks = rounding_slack(input.dtype), rounding_slack(target.dtype)
        launch.run(
            loss_sums.tversky_sums, (programs,), *call.tensors, partial, steps, *slacks, **call.arguments
        )
        return partial[..., :SUMS].sum(1)

    def tversky_gradient(
        self, input: Tensor, target: Tensor, slopes: Tensor, upstream: Tensor, options: LossOptions
    ) -> Tensor:
        call = _Call(input, target, options)
        out = torch.zeros_like(input, dtype=torch.float32) if options.upsample else torch.empty_like(input)
        planes = _as_planes(out, options)
        strips = plans.ceil_div(call.source_width, CELLS - 1 if options.upsample else call.block_pixels)
        launch.run(
            loss_gradient.tversky_gradient,
            (call.batch * plans.ceil_div(call.source_height, BAND) * strips,),
            *(
                *call.tensors,
                slopes * upstream,
                planes,
                SLOPES * input.shape[1] if options.per_image else 0,
                BAND,
            ),
            **_strides("out", planes),
            **call.arguments,
            CELLS=CELLS,
        )
        return out.to(input.dtype)
