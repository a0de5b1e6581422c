"""The sweep layers by name."""

from torch import nn

import btrkernels

SWEEP_GAIN = 0.9  # by default, so that sweeps trained on crops hold on whole images


def context_layer(context: str, channels: int, gain: float | None) -> nn.Module:
    layers = {"sc": btrkernels.SC, "esc": btrkernels.ESC, "msc": btrkernels.MSC}
    if context not in layers:
        raise ValueError(f"context must be None, 'sc', 'esc' or 'msc', not {context!r}")
    return layers[context](channels, max_gain=gain)


def check_gain(gain: float | None) -> None:
    if gain is not None and not 0 < gain < 1:
        raise ValueError(f"sweep_gain must lie between 0 and 1, not {gain}")
