"""The losses on the CPU."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...loss_options import LossOptions
from ..base import Backend
from ..loss_contract import SLOPES, SUMS, empty_per_class
from ..native_loss import described
from . import recycling
from .extension import _cpu


class CpuLosses(Backend):
    instruction_set: str

    @cached_property
    def _losses(self) -> Any:
        return _cpu.loss_kernels(self.instruction_set)

    def tversky_sums(self, input: Tensor, target: Tensor, options: LossOptions) -> Tensor:
        sums = empty_per_class(input, options, SUMS)
        threads = torch.get_num_threads()
        self._losses.sums(described(input), described(target), options, threads, sums.data_ptr())
        return sums

    def loss_of_sums(
        self, sums: Tensor, class_weight: Tensor | None, class_map: bool, options: LossOptions
    ) -> tuple[Tensor, Tensor]:
        if options.reduction != "mean":
            return super().loss_of_sums(sums, class_weight, class_map, options)
        loss, slopes = sums.new_empty(()), sums.new_empty(*sums.shape[:2], SLOPES)
        weights = None if class_weight is None else described(class_weight)
        _cpu.loss_of_sums(described(sums), weights, class_map, options, loss.data_ptr(), slopes.data_ptr())
        return loss, slopes

    def tversky_gradient(
        self, input: Tensor, target: Tensor, slopes: Tensor, upstream: Tensor, options: LossOptions
    ) -> Tensor:
        grad, scaled = recycling.empty_like(input), slopes * upstream
        operands = described(input), described(target), options, torch.get_num_threads()
        self._losses.gradient(*operands, scaled.data_ptr(), described(grad))
        return grad
