"""`convert`: other projects' SCNN and RESA layers, run fused.

`probe` watches a layer's own code on a `stand_in`, and writes a `plan`. `override` makes the layer follow it.
"""

import re
import warnings
from typing import TypeVar

from torch import nn

from . import override, probe
from .plan import Plan
from .stand_in import line_convs

Model = TypeVar("Model", bound=nn.Module)

_SCNN_CONVS = 4


def _resembles_a_layer(module: nn.Module, convs: dict[str, nn.Conv2d]) -> bool:
    """Whether to report a module that matches nothing. ERFNet's blocks, say, have such convolutions too."""
    own = {
        *module.parameters(recurse=False),
        *(each for conv in convs.values() for each in conv.parameters()),
    }
    named_so = re.search("scnn|resa|spatial_?conv", type(module).__name__, re.IGNORECASE)
    return bool(named_so) or (len(convs) >= _SCNN_CONVS and own == set(module.parameters()))


def convert(model: Model) -> Model:
    """Make every SCNN or RESA layer in `model` run fused, in place, and return `model`.

    Modules and parameters keep their names, shapes and identity. What a layer computes is learnt by running
    its own code on small probes. One that matches nothing is left as it is, and named in a warning.

    Raises:
        ValueError: if there is nothing to convert.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")
    plans: dict[nn.Module, Plan] = {}
    unmatched: dict[nn.Module, str] = {}
    for path, module in model.named_modules():
        if convs := line_convs(module):
            try:
                plans[module] = probe.learn(module, override.original_class(module), convs)
            except probe.Mismatch as mismatch:
                if mismatch.in_a_loop or _resembles_a_layer(module, convs):
                    unmatched[module] = f"\n  {path or 'the model'} ({type(module).__name__}): {mismatch}"
    left = "".join(unmatched.values())
    if not plans:
        found = f"these match nothing:{left}" if left else "it has no SCNN or RESA layer made of nn.Conv2d"
        raise ValueError(f"nothing to convert in {type(model).__name__}: {found}")
    if left:
        warnings.warn(f"btrkernels.convert left these as they are:{left}", stacklevel=2)
    for module in unmatched:
        override.remove(module)  # it was converted once, and has changed since
    for module, plan in plans.items():
        override.install(module, plan)
    return model
