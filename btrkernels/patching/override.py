"""Making a layer follow a plan, by giving it a subclass that overrides one method.

A method bound to the instance would go on calling that instance from its copies and `DataParallel` replicas.
"""

import inspect
from functools import cache, wraps
from typing import Any

from torch import nn

from .. import checks
from .plan import Plan, ShiftStep

_PLAN, _ORIGINAL = "_btrkernels_plan", "_btrkernels_original"


@cache
def _subclass(original: type[nn.Module], method: str) -> type[nn.Module]:
    own_code = getattr(original, method)
    argument = list(inspect.signature(own_code).parameters)[1]

    def fused(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        plan = getattr(self, _PLAN, None)
        if plan is not None and len(args) + len(kwargs) == 1:
            x = args[0] if args else kwargs.get(argument)
            if plan.holds(self, x):
                return plan.run(self, x)
        return own_code(self, *args, **kwargs)

    def extra_repr(self: nn.Module) -> str:
        plan = getattr(self, _PLAN, None)
        kind = plan and ("RESA" if isinstance(plan.steps[0], ShiftStep) else "SCNN")
        return ", ".join(filter(None, [original.extra_repr(self), kind and f"fused as {kind}"]))

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:  # pickle cannot find this class by name
        return _new_layer, (original, method), self.__getstate__()

    members = {
        method: wraps(own_code)(fused),
        "extra_repr": extra_repr,
        "__reduce_ex__": reduce,
        "__prepare_scriptable__": checks.refuse_scripting,
        "__module__": original.__module__,
        _ORIGINAL: original,
    }
    return type(original.__name__, (original,), members)


def _new_layer(original: type, method: str) -> nn.Module:
    """Pickles of converted models name this function."""
    return object.__new__(_subclass(original, method))


def original_class(layer: nn.Module) -> type:
    return getattr(layer, _ORIGINAL, type(layer))


def install(layer: nn.Module, plan: Plan) -> None:
    if not (hasattr(layer, _PLAN) and getattr(layer, _PLAN).method == plan.method):
        layer.__class__ = _subclass(original_class(layer), plan.method)
    vars(layer)[_PLAN] = plan


def remove(layer: nn.Module) -> None:
    vars(layer).pop(_PLAN, None)
