"""The losses' options. Every function, module, operator and back end takes them from here."""

import inspect
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import torch

from .checks import check_choice

ACTIVATIONS = ("auto", "sigmoid", "softmax", "none")
REDUCTIONS = ("mean", "none")


class LossOptions(NamedTuple):
    """`btrkernels.tversky_loss` says what each one means."""

    alpha: float = 0.1
    beta: float = 0.9
    gamma: float = 1.0
    modified: bool = False
    activation: str = "auto"
    per_image: bool = False
    smooth: float = 1e-5
    ignore_index: int | None = None
    include_background: bool = True
    cross_entropy: float = 0.0
    focal: float = 0.0
    upsample: bool = False
    align_corners: bool = False
    soft_labels: bool = False
    reduction: str = "mean"


DEFAULTS: dict[str, Any] = LossOptions._field_defaults
_FLAGS = tuple(name for name, default in DEFAULTS.items() if isinstance(default, bool))
CROSS_ENTROPY_ALONE: dict[str, Any] = {"alpha": 0.0, "beta": 0.0, "cross_entropy": 1.0}  # E is then 0

_Function = TypeVar("_Function", bound=Callable[..., Any])


def takes_options(function: _Function) -> _Function:
    """Spell out a function's last parameter, `**options` or `*options`, in its signature."""
    signature = inspect.signature(function)
    *own, options = signature.parameters.values()
    fields = inspect.signature(LossOptions).parameters.values()
    if options.kind == options.VAR_KEYWORD:
        spelled_out = [field.replace(kind=field.KEYWORD_ONLY) for field in fields]
    else:  # an operator's: the dispatcher would leave out arguments that equal their defaults
        spelled_out = [field.replace(default=field.empty) for field in fields]
    function.__signature__ = signature.replace(parameters=[*own, *spelled_out])  # type: ignore[attr-defined]
    return function


def checked_options(given: dict[str, Any]) -> LossOptions:
    """The defaults, overridden by `given`."""
    for name in given:
        if name not in DEFAULTS:
            raise TypeError(f"the loss has no option {name!r}; it has {', '.join(DEFAULTS)}")
    values = {**DEFAULTS, **given}
    for name in ("alpha", "beta", "smooth", "cross_entropy", "focal"):
        if not 0 <= values[name] < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, got {values[name]}")
        values[name] = float(values[name])
    if not 0 < values["gamma"] < math.inf:
        raise ValueError(f"gamma must be finite and above 0, got {values['gamma']}")
    values["gamma"] = float(values["gamma"])
    for name in _FLAGS:
        values[name] = bool(values[name])
    options = LossOptions(*values.values())
    if options.modified and options.alpha > options.beta:
        raise ValueError(
            f"modified=True needs alpha <= beta, got alpha={options.alpha} and beta={options.beta}"
        )
    check_choice("activation", options.activation, ACTIVATIONS)
    check_choice("reduction", options.reduction, REDUCTIONS)
    if options.cross_entropy and options.activation == "none":
        raise ValueError("cross_entropy needs logits, but activation='none' says that input is probabilities")
    if not (options.ignore_index is None or isinstance(options.ignore_index, (int, Integral, torch.SymInt))):
        raise TypeError(f"ignore_index must be an integer or None, got {options.ignore_index!r}")
    return options


def activation_for(classes: int, options: LossOptions) -> str:
    """The activation, with "auto" resolved."""
    if options.activation != "auto":
        return options.activation
    return "sigmoid" if classes == 1 else "softmax"
