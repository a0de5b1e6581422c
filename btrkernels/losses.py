"""The four Tversky losses as modules."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist

from . import checks, loss_checks
from .ops.tversky import tversky_loss

_OPTIONS = (
    "alpha",
    "beta",
    "gamma",
    "modified",
    "activation",
    "per_image",
    "smooth",
    "ignore_index",
    "include_background",
)


class TverskyLoss(nn.Module):
    """The Tversky loss (TL). The options are those of `btrkernels.tversky_loss`."""

    default_gamma = 1.0
    default_modified = False
    class_weight: Tensor | None
    __prepare_scriptable__ = checks.refuse_scripting

    def __init__(
        self,
        *,
        alpha: float = 0.1,
        beta: float = 0.9,
        gamma: float | None = None,
        modified: bool | None = None,
        activation: str = "auto",
        per_image: bool = False,
        smooth: float = 1e-5,
        ignore_index: int | None = None,
        include_background: bool = True,
        class_weight: loss_checks.ClassWeight = None,
        process_group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__()
        self.alpha, self.beta, self.smooth = alpha, beta, smooth
        self.gamma = self.default_gamma if gamma is None else gamma
        self.modified = self.default_modified if modified is None else modified
        self.activation, self.per_image = activation, per_image
        self.ignore_index, self.include_background = ignore_index, include_background
        self.process_group = process_group
        loss_checks.check_loss_options(
            alpha, beta, self.gamma, self.modified, activation, smooth, ignore_index
        )
        loss_checks.check_class_weight(class_weight, include_background)
        weights = None if class_weight is None else torch.as_tensor(class_weight).detach().clone()
        self.register_buffer("class_weight", weights, persistent=False)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _OPTIONS}

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return tversky_loss(
            input, target, class_weight=self.class_weight, process_group=self.process_group, **self._options()
        )

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items())

    def __deepcopy__(self, memo: dict[int, Any]) -> "TverskyLoss":
        memo[id(self.process_group)] = self.process_group  # a group cannot be copied, so copies share it
        clone = memo[id(self)] = copy.copy(self)
        clone.__dict__ = copy.deepcopy(self.__dict__, memo)
        return clone


class FocalTverskyLoss(TverskyLoss):
    """The focal Tversky loss (FTL): `TverskyLoss` with `gamma=1.3`."""

    default_gamma = 1.3


class ModifiedTverskyLoss(TverskyLoss):
    """The modified Tversky loss (MTL): `TverskyLoss` with `modified=True`."""

    default_modified = True


class ModifiedFocalTverskyLoss(FocalTverskyLoss):
    """The modified focal Tversky loss (MFTL): `TverskyLoss` with `modified=True` and `gamma=1.3`."""

    default_modified = True
