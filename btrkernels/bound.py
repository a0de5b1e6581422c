"""The weights of a sweep layer, and the state that `max_gain` needs to bound them."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from . import torch_internals
from .checks import being_traced
from .gain import Peak, cell_count
from .ops import gain
from .stencil import KERNELS, make_stencil

_WORTH_STACKING = 1 << 17  # on a CPU, larger weights lose more to the copy than they save in calls


class SweepWeights(nn.Module):
    """`weight`, and with `max_gain` the buffer `gain_vectors`: the state of training's power iteration."""

    gain_vectors: Tensor
    _max_gain: float | None = None
    _vectors_started: bool

    def __init__(
        self, channels: int, direction: str, kernel_size: int, kernel: str, max_gain: float | None
    ) -> None:
        super().__init__()
        self.channels, self.direction, self.kernel_size, self.kernel = (
            channels,
            direction,
            kernel_size,
            kernel,
        )
        taps = 1 + KERNELS[kernel].arms * (kernel_size // 2)
        self.weight = nn.Parameter(torch.empty(channels, channels, taps))
        if max_gain is None:
            return
        if isinstance(max_gain, bool) or not isinstance(max_gain, Real) or not 0 < max_gain < math.inf:
            raise ValueError(f"max_gain must be None, or finite and above 0, got {max_gain!r}")
        self._max_gain = float(max_gain)
        cells = cell_count(make_stencil(direction, kernel, taps, False, False))
        self.register_buffer("gain_vectors", torch.zeros(cells, 2, channels))
        self._vectors_started = False
        self._last_peak: Peak | None = None
        self._note_weight()
        self.register_load_state_dict_pre_hook(_supply_vectors)
        self.register_load_state_dict_post_hook(_note_loaded_weight)

    @property
    def max_gain(self) -> float | None:
        return self._max_gain

    def gain(self) -> float:
        """The most by which the stored weights can amplify from slice to slice, before `max_gain` applies."""
        return gain.measure(self.weight, self.direction, self.kernel)

    def effective_weight(self) -> Tensor:
        """The weights that the sweep runs on in evaluation: `weight`, scaled down if it passes `max_gain`."""
        if self._max_gain is None:
            return self.weight
        if being_traced() and torch.onnx.is_in_onnx_export():
            return gain.scaled_by_constant(self.weight, self._gain_for_onnx(), self._max_gain)
        return gain.bounded(self.weight, self.direction, self.kernel, self._max_gain)

    def reset_parameters(self) -> None:
        # Gains compound from slice to slice, so He initialisation would explode on a tall map.
        bound = math.sqrt(2 / (5 * self.channels * self.weight.shape[2]))
        nn.init.uniform_(self.weight, -bound, bound)
        if self._max_gain is not None:
            nn.init.zeros_(self.gain_vectors)
            self._vectors_started = False
            self._note_weight()

    def train(self, mode: bool = True) -> Any:
        if self._max_gain is not None:
            self._note_weight()
        return super().train(mode)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        if self._max_gain is not None and name == "weight":
            self._note_weight()

    def _stored_weight(self) -> Tensor | None:
        """None if pruning or a parametrization computes it."""
        return dict(self.named_parameters(recurse=False)).get("weight")

    def _note_weight(self) -> None:
        """`weight` may be another tensor now, or have been written through `.data`."""
        weight = self._stored_weight()
        self._real_weight = [weight]  # in a list, or it would be a second parameter
        if weight is not None:
            gain.forget(weight)

    def _gain_for_onnx(self) -> float:
        weight: Tensor | None = self.weight
        if not torch.jit.is_tracing():  # `torch.export` has put a tensor without values in its place
            weight = None if self._stored_weight() is None else self._real_weight[0]
        if weight is None:
            raise RuntimeError(
                "to export a sweep with max_gain, first remove the pruning or parametrization of its weight"
            )
        with ThreadPoolExecutor(1) as thread:  # which the exporter does not record
            return thread.submit(gain.measure, weight, self.direction, self.kernel).result()

    def _tracks_gain(self) -> bool:
        """Whether the power iteration follows the weights, one step for each call."""
        if self._max_gain is None or not self.training or torch_internals.under_transform():
            return False
        if torch.jit.is_tracing() or (being_traced() and torch.onnx.is_in_onnx_export()):
            return False  # their files hold neither Python nor state
        return self.weight.requires_grad

    def _running_weight(self) -> Tensor:
        return _tracked([self])[0] if self._tracks_gain() else self.effective_weight()


def _supply_vectors(module: SweepWeights, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Weights may come without vectors, as from a layer that had no bound. The iteration then starts anew."""
    key, weight = f"{prefix}gain_vectors", state.get(f"{prefix}weight")
    if isinstance(weight, Tensor) and key not in state:
        state[key] = torch.zeros(module.gain_vectors.shape, dtype=weight.dtype, device=weight.device)
    if isinstance(vectors := state.get(key), Tensor):
        module._vectors_started = not vectors.is_meta and bool(vectors.any())


def _note_loaded_weight(module: SweepWeights, _: object) -> None:
    module._note_weight()


def _tracked(sweeps: Sequence[SweepWeights]) -> Sequence[Tensor]:
    """The bounded weights of sweeps with one shape, kernel and bound, for a training step."""
    first = sweeps[0]
    assert first.max_gain is not None
    weights = (
        torch.stack([sweep.weight for sweep in sweeps]) if len(sweeps) > 1 else first.weight.unsqueeze(0)
    )
    eager = not torch.compiler.is_compiling()
    peak = first._last_peak if eager else None
    # Activation checkpointing replays a forward pass during backward, and must get the same weights.
    if peak is None or torch_internals.backward_pass() == torch_internals.NOT_IN_BACKWARD:
        restart = eager and not all(sweep._vectors_started for sweep in sweeps)
        vectors, directions = [sweep.gain_vectors for sweep in sweeps], [sweep.direction for sweep in sweeps]
        peak = gain.track(weights, vectors, directions, first.kernel, restart)
        if eager:
            first._last_peak = peak
        for sweep in sweeps if restart else ():
            sweep._vectors_started = True
    weights = gain.scaled_to_peak(weights, peak, first.max_gain)
    return weights.unbind() if len(sweeps) > 1 else [weights.squeeze(0)]


def _shares_launches(sweep: SweepWeights) -> bool:
    weight = sweep.weight
    if type(weight) is not nn.Parameter:  # a pruned or sharded one is only ready inside its module's call
        return False
    return sweep._tracks_gain() and (not weight.is_cpu or weight.numel() <= _WORTH_STACKING)


def tracked_together(modules: Sequence[nn.Module]) -> dict[int, Tensor]:
    """By index, the weights of those sweeps whose bounds can be computed in one batch of launches."""
    groups: dict[tuple[Any, ...], dict[int, SweepWeights]] = {}
    for index, sweep in enumerate(modules):
        if isinstance(sweep, SweepWeights) and _shares_launches(sweep):
            key = sweep.kernel, sweep.kernel_size, sweep.max_gain, sweep.weight.dtype, sweep.weight.device
            groups.setdefault(key, {})[index] = sweep
    weights: dict[int, Tensor] = {}
    for group in groups.values():
        weights.update(zip(group, _tracked(list(group.values())), strict=True))
    return weights
