"""The losses as modules."""

import copy
from collections.abc import Callable
from functools import partialmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist

from . import checks
from .loss_checks import ClassWeight, check_class_weight
from .loss_options import DEFAULTS, checked_options, takes_options
from .ops.tversky import cross_entropy, tversky_loss


class _Loss(nn.Module):
    """Its options can be read and set as attributes. Class weights stay out of the state dict."""

    __prepare_scriptable__ = checks.refuse_scripting

    def __init__(
        self,
        options: dict[str, Any],
        weight_name: str,
        weight: ClassWeight,
        process_group: "dist.ProcessGroup | None",
    ) -> None:
        super().__init__()
        check_class_weight(weight, checked_options(options))
        self._given, self.process_group = options, process_group
        weight = None if weight is None else torch.as_tensor(weight).detach().clone()
        self.register_buffer(weight_name, weight, persistent=False)

    def __getattr__(self, name: str) -> Any:
        return self._given.get(name, DEFAULTS[name]) if name in DEFAULTS else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in DEFAULTS:
            self._given = self._given | {name: value}
        else:
            super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._given.items())

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Loss":
        memo[id(self.process_group)] = self.process_group  # a group cannot be copied, so copies share it
        clone = memo[id(self)] = copy.copy(self)
        clone.__dict__ = copy.deepcopy(self.__dict__, memo)
        return clone


class TverskyLoss(_Loss):
    """The Tversky loss (TL). The options are those of `btrkernels.tversky_loss`."""

    class_weight: Tensor | None

    @takes_options
    def __init__(
        self,
        *,
        class_weight: ClassWeight = None,
        process_group: "dist.ProcessGroup | None" = None,
        **options: Any,
    ) -> None:
        super().__init__(options, "class_weight", class_weight, process_group)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return tversky_loss(
            input, target, class_weight=self.class_weight, process_group=self.process_group, **self._given
        )


def _with_defaults(**defaults: Any) -> Callable[..., None]:
    return partialmethod(TverskyLoss.__init__, **defaults)  # type: ignore[return-value]


class FocalTverskyLoss(TverskyLoss):
    """The focal Tversky loss (FTL)."""

    __init__ = _with_defaults(gamma=1.3)


class ModifiedTverskyLoss(TverskyLoss):
    """The modified Tversky loss (MTL)."""

    __init__ = _with_defaults(modified=True)


class ModifiedFocalTverskyLoss(FocalTverskyLoss):
    """The modified focal Tversky loss (MFTL)."""

    __init__ = _with_defaults(modified=True, gamma=1.3)


class DiceLoss(TverskyLoss):
    """The Dice loss."""

    __init__ = _with_defaults(alpha=0.5, beta=0.5)


class DiceCELoss(TverskyLoss):
    """The Dice loss plus the cross-entropy."""

    __init__ = _with_defaults(alpha=0.5, beta=0.5, cross_entropy=1.0)


class CrossEntropyLoss(_Loss):
    """`btrkernels.cross_entropy` as a module."""

    weight: Tensor | None

    def __init__(
        self,
        *,
        weight: ClassWeight = None,
        ignore_index: int | None = None,
        focal: float = 0.0,
        upsample: bool = False,
        align_corners: bool = False,
        process_group: "dist.ProcessGroup | None" = None,
    ) -> None:
        options = {"ignore_index": ignore_index, "focal": focal, "upsample": upsample}
        super().__init__(options | {"align_corners": align_corners}, "weight", weight, process_group)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input, target, weight=self.weight, process_group=self.process_group, **self._given
        )
