"""How one shape of sweep runs on one card."""

from typing import Any

import torch

from ...stencil import Stencil
from ..base import mask_shape

# From here on, cuDNN's faster products outweigh the copies and the launches that they cost.
WIDE_CHANNELS = 256


def _channels_last(batch: int, channels: int, height: int, width: int) -> tuple[tuple[int, ...], ...]:
    return (batch, channels, height, width), (height * width * channels, 1, width * channels, channels)


class Pass:
    """The causal or the hoisted taps, forward or adjoint. csrc/cuda/api.h describes `kernel`."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel
        self.description: dict[str, int] = kernel.describe()
        self.resident, self.packed_values = self.description["resident"], self.description["packed_values"]

    @property
    def variant(self) -> tuple[int, ...]:
        """What decides which of the kernels' code runs."""
        plan = self.description
        if not self.resident:
            return ()
        choices = plan["groups"], plan["fragments"], plan["splits"], plan["lags"], plan["unrolled"]
        several = (plan[name] > 1 for name in ("waves", "images", "row_blocks"))
        return *choices, *several, plan["chunks_in_shared_memory"] > 0


class Plan:
    """The pairs of passes are (forward, adjoint). What is None is left to cuDNN."""

    def __init__(
        self, kernels: Any, card: Any, precision: Any, shape: tuple[int, ...], stencil: Stencil
    ) -> None:
        batch, channels, height, width = shape
        flags = stencil.axis == 2, stencil.reverse, stencil.wrap, stencil.skip_last
        problem = card, precision, kernels.Geometry(*shape, *flags, stencil.taps)

        def passes(hoisted: bool) -> list[Pass]:
            return [Pass(kernels.Pass(*problem, adjoint, hoisted)) for adjoint in (False, True)]

        self.causal = passes(hoisted=False)
        self.resident = all(each.resident for each in self.causal)
        narrow = self.resident and channels < WIDE_CHANNELS
        hoisted = passes(hoisted=True) if narrow and stencil.reads_input else []
        self.hoisted = hoisted if hoisted and all(each.resident for each in hoisted) else None
        self.weight_gradient = kernels.WeightGradient(*problem) if narrow else None
        self.weight_shape = channels, channels, len(stencil.taps)
        self.scratch_values = self.weight_gradient.scratch_values() if self.weight_gradient else 0
        self.variant = (
            narrow,
            stencil.reads_input,
            stencil.wrap,
            *(each.variant for each in self.causal + hoisted),
        )

        padding = -channels % kernels.CHANNEL_GROUP
        self.pads = padding > 0
        self.map_layout = _channels_last(batch, channels + padding, height, width)
        self.mask_layout = _channels_last(*mask_shape(shape))

    def empty_map(self, like: torch.Tensor) -> torch.Tensor:
        """With its channels padded to whole groups."""
        return like.new_empty_strided(*self.map_layout)
