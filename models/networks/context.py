"""The sweep layers by name."""

from torch import nn

import btrkernels


def context_layer(context: str, channels: int) -> nn.Module:
    layers = {"sc": btrkernels.SC, "esc": btrkernels.ESC, "msc": btrkernels.MSC}
    if context not in layers:
        raise ValueError(f"context must be None, 'sc', 'esc' or 'msc', not {context!r}")
    return layers[context](channels)
