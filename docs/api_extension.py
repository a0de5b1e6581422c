"""Tells the API reference, which reads the source without running it, what the package does at run time."""

import ast
import copy
from typing import Any

import griffe


class RunTimeApi(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        _export_lazy_names(pkg["models"])
        for function in (pkg["tversky_loss"], pkg["TverskyLoss.__init__"], pkg["reference.tversky_loss"]):
            _spell_out_options(function, pkg["loss_options.LossOptions"])
        for loss in pkg["losses"].classes.values():
            if "__init__" in loss.attributes:
                _give_preset_signature(loss, pkg["TverskyLoss.__init__"])


def _export_lazy_names(models: griffe.Module) -> None:
    """As its `__getattr__` does."""
    homes = ast.literal_eval(str(models["_EXPORTS"].value))
    for name, home in homes.items():
        models.set_member(name, griffe.Alias(name, f"{models.path}.{home}.{name}"))
    models.exports = list(homes)


def _spell_out_options(function: griffe.Function, options: griffe.Class) -> None:
    """As `takes_options` does."""
    del function.parameters[-1]
    kind = griffe.ParameterKind.keyword_only
    for name, field in options.attributes.items():
        function.parameters.add(
            griffe.Parameter(name, annotation=field.annotation, kind=kind, default=field.value)
        )


def _give_preset_signature(preset: griffe.Class, init: griffe.Function) -> None:
    """As `__init__ = _with_defaults(...)` does."""
    parameters = griffe.Parameters(*map(copy.copy, init.parameters))
    for keyword in preset["__init__"].value.arguments:
        parameters[keyword.name].default = keyword.value
    preset.set_member("__init__", griffe.Function("__init__", parameters=parameters))
