"""Sweeps on the CUDA kernels."""

from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ...stencil import Stencil, make_stencil
from .. import auto, products
from ..base import MASK_TYPE, Backend, Workload, empty_map
from ..tf32 import tf32_allowed
from ..variants import Representative, SweepVariants
from .plans import WIDE_CHANNELS, Pass, Plan
from .runtime import Runtime

VECTOR_BYTES = 16


def _padded(x: Tensor, plan: Plan) -> Tensor:
    if not (plan.pads or x.data_ptr() % VECTOR_BYTES):
        return x
    padded = plan.empty_map(x).zero_()
    padded[:, : x.shape[1]] = x
    return padded


def _cropped(padded: Tensor, like: Tensor) -> Tensor:
    return empty_map(like).copy_(padded[:, : like.shape[1]])


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _step_through(which: Pass, packed: Tensor, arguments: tuple[object, ...]) -> None:
    steps, rows, taps, depth = (which.description[name] for name in ("steps", "pixels", "taps", "depth"))
    which.kernel.pack(*arguments)
    matrix = packed[: depth * taps * depth].view(depth, -1)
    sums = windows = packed.new_zeros(rows, taps * depth)
    for step in range(steps):
        if step:
            sums = products.times_transposed(windows, matrix)
        which.kernel.step(*arguments, step, sums.data_ptr(), windows.data_ptr())


class CudaSweeps(Runtime, SweepVariants):
    def __init__(self, kernels: Any, **limits: int) -> None:
        super().__init__(kernels, **limits)
        self._planned = lru_cache(maxsize=1024)(self._make_plan)
        self._unsupported_reason = lru_cache(maxsize=1024)(self._check_limits)

    def unsupported_reason(self, work: Workload) -> str | None:
        return self._unsupported_reason(work)

    def _check_limits(self, work: Workload) -> str | None:
        if reason := super().unsupported_reason(work):
            return reason
        if work.stencil is not None:
            batch, channels, height, width = work.shape
            for what, count, most in (
                ("taps", len(work.stencil.taps), self.kernels.MAX_TAPS),
                (
                    "slices of reach",
                    max(max(map(abs, tap)) for tap in work.stencil.taps),
                    self.kernels.MAX_REACH,
                ),
                ("channels", channels, self.kernels.MAX_CHANNELS),
                ("pixels a batch", batch * height * width, self.kernels.MAX_PIXELS),
                (
                    "values a batch",
                    batch * height * width * (channels + -channels % 16),
                    self.kernels.MAX_VALUES,
                ),
            ):
                if count > most:
                    return f"it takes at most {most} {what}, got {count}"
        return None

    # ---- Plans

    def _make_plan(
        self, device: torch.device, dtype: torch.dtype, tf32: bool, shape: tuple[int, ...], stencil: Stencil
    ) -> Plan:
        card = self.card(device)
        precision = self.kernels.Type.tf32 if tf32 and card.code_arch >= 80 else self._types[dtype]
        with self._on(device):
            return Plan(self.kernels, card, precision, shape, stencil)

    def _plan(self, x: Tensor | Workload, stencil: Stencil) -> Plan:
        dtype = x.dtype
        return self._planned(x.device, dtype, dtype is torch.float32 and tf32_allowed(), x.shape, stencil)

    def plan(self, x: Tensor | Workload, stencil: Stencil) -> dict[str, int]:
        """How the recurrence of a sweep of `x` runs: whether it is resident, and if so in which tiling."""
        return self._plan(x, stencil).causal[0].description

    def _replan_smaller(self, device: torch.device) -> None:
        """Plan for half as many multiprocessors, and in the end for no cooperative launch."""
        card = self.card(device)
        card.cooperative = card.multiprocessors > 1
        card.multiprocessors = max(card.multiprocessors // 2, 1)
        self._planned.cache_clear()
        auto.forget_choices()  # The new plans' variants have not been checked.

    def _limited(self, **limits: int) -> Backend:
        return type(self)(self.kernels, **self.limits | limits)

    def variant(self, work: Workload) -> Hashable:
        assert work.stencil is not None
        return self._plan(work, work.stencil).variant

    def representative(self, work: Workload) -> Representative:
        assert work.stencil is not None
        if self._plan(work, work.stencil).resident:
            return self, work
        return self._limited(cooperative=False), work._replace(shape=(2, 40, 20, 20))  # the same at any size

    def representatives(self, work: Workload) -> Iterator[Representative]:
        unrolled = make_stencil("down", "line", 9, False, False), make_stencil("up", "x", 17, True, False)
        looped = make_stencil("right", "line", 5, True, True), make_stencil("left", "x", 9, False, False)
        settings = [
            {"groups": groups, "fragments": fragments} for groups in (1, 2) for fragments in (1, 2, 3)
        ]
        for limits, stencil in product([*settings, {"cooperative": 0}], unrolled + looped):
            yield self._limited(**limits), work._replace(shape=(3, 64, 20, 20), stencil=stencil)
        for stencil in unrolled:
            # With more images than fit at once, so that they run in waves.
            yield self._limited(multiprocessors=1), work._replace(shape=(11, 16, 20, 20), stencil=stencil)
            # With more weights than registers hold, and with cuDNN's products.
            yield self._limited(groups=2), work._replace(shape=(2, WIDE_CHANNELS + 32, 8, 8), stencil=stencil)

    # ---- Launches

    def _run(self, which: Pass, weight: Tensor, *others: int) -> None:
        """`others` are the addresses of the rest of csrc/cuda/api.h's operands."""
        device, packed = weight.device, weight.new_empty(which.packed_values)
        with self._on(device):
            arguments = self._stream(device), packed.data_ptr(), (weight.data_ptr(), *others)
            if which.resident:
                which.kernel.run(*arguments)
            else:
                _step_through(which, packed, arguments)

    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        plan = self._plan(x, stencil)
        source, addend = _padded(x, plan), None
        shared = weight, _address(bias), source.data_ptr()
        if plan.hoisted:
            addend = plan.empty_map(x)
            self._run(plan.hoisted[0], *shared, 0, addend.data_ptr(), 0, 0)
        elif stencil.reads_input:
            addend = plan.empty_map(x).zero_()
            unpadded = addend[:, : x.shape[1]]
            if bias is not None:
                unpadded.copy_(bias[:, None, None])
            products.add_hoisted_taps(unpadded, x, weight, stencil, adjoint=False)
        y, mask = plan.empty_map(x), x.new_empty_strided(*plan.mask_layout, dtype=MASK_TYPE)
        try:
            self._run(plan.causal[0], *shared, _address(addend), y.data_ptr(), 0, mask.data_ptr())
        except self.kernels.LaunchRefused:
            self._replan_smaller(x.device)
            return self.sweep(x, weight, bias, stencil)
        return _cropped(y, x) if plan.pads else y, mask

    def sweep_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        plan = self._plan(grad, stencil)
        source, dx, dz = _padded(grad, plan), plan.empty_map(grad), plan.empty_map(grad)
        dx_at, dz_at = dx.data_ptr(), dz.data_ptr()
        try:
            self._run(plan.causal[1], weight, 0, 0, source.data_ptr(), dx_at, dz_at, mask.data_ptr())
        except self.kernels.LaunchRefused:
            self._replan_smaller(grad.device)
            return self.sweep_adjoint(grad, weight, mask, stencil)
        if plan.hoisted:
            self._run(plan.hoisted[1], weight, 0, dz_at, dx_at, dx_at, 0, 0)
        if plan.pads:
            dx, dz = _cropped(dx, grad), _cropped(dz, grad)
        if stencil.reads_input and not plan.hoisted:
            products.add_hoisted_taps(dx, dz, weight, stencil, adjoint=True)
        return dx, dz

    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
        plan = self._plan(dz, stencil)
        if plan.weight_gradient is None:
            return products.weight_gradient(dz, x, y, stencil)
        device, dweight, scratch = (
            dz.device,
            dz.new_empty(*plan.weight_shape),
            dz.new_empty(plan.scratch_values),
        )
        dz, x, y = _padded(dz, plan), y if x is None else _padded(x, plan), _padded(y, plan)
        with self._on(device):
            addresses = scratch.data_ptr(), dz.data_ptr(), x.data_ptr(), y.data_ptr(), dweight.data_ptr()
            plan.weight_gradient.run(self._stream(device), *addresses)
        return dweight
