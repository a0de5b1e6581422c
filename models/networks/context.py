"""The networks' sweep layers, and the bound on their gain."""

from typing import Any

from torch import Tensor, nn

import btrkernels
from btrkernels.ops.gain import measure

# With gain g, a line sweep's messages add up to at most g / (1 − g) of its input, and more of that arrives on
# a whole image than on a crop. A third keeps the score: docs/operators.md has the comparison.
SWEEP_GAIN = 0.25


def context_layer(context: str, channels: int, gain: float | None) -> nn.Module:
    layers = {"sc": btrkernels.SC, "esc": btrkernels.ESC, "msc": btrkernels.MSC}
    if context not in layers:
        raise ValueError(f"context must be None, 'sc', 'esc' or 'msc', not {context!r}")
    return layers[context](channels, max_gain=gain)


def check_gain(gain: float | None) -> None:
    if gain is not None and not 0 < gain < 1:
        raise ValueError(f"sweep_gain must lie between 0 and 1, not {gain}")


def refuse_unbounded(
    network: nn.Module, weights: dict[str, Tensor], prefix: str, *hook_arguments: Any
) -> None:
    """A hook before loading. Sweeps that were trained without a bound would give other logits under one."""
    errors = hook_arguments[-1]
    for name, sweep in network.named_modules(prefix=prefix.removesuffix(".")):
        if not isinstance(sweep, btrkernels.Sweep) or not sweep.max_gain or f"{name}.gain_vectors" in weights:
            continue
        weight = weights.get(f"{name}.weight")
        if weight is None or weight.shape != sweep.weight.shape:
            continue
        if (gain := measure(weight, sweep.direction, sweep.kernel)) > sweep.max_gain:
            errors.append(
                f"{name} was trained without a bound, to a gain of {gain:.3g}: pass sweep_gain=None"
            )
            return


def for_training(weights: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Weights to train on from, under `network`'s bound whether or not they had one."""
    state = {name: value for name, value in network.state_dict().items() if name.endswith(".gain_vectors")}
    kept = {
        name: value for name, value in weights.items() if name in state or not name.endswith(".gain_vectors")
    }
    return state | kept
