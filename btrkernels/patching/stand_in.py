"""A copy of a layer for probing: its own code and settings, on narrow convolutions with random weights.

The model's weights, hooks and device play no part, so that a probe can change nothing in it.
"""

import contextlib
import copy
import io
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_BOOKKEEPING = frozenset(vars(nn.Module()))


def line_convs(module: nn.Module) -> dict[str, nn.Conv2d]:
    """The (1, k) and (k, 1) convolutions, C channels to C, that `module` holds, itself or in containers."""

    def held(holder: nn.Module, prefix: str) -> dict[str, nn.Conv2d]:
        convs: dict[str, nn.Conv2d] = {}
        for name, child in holder.named_children():
            if type(child) in _CONTAINERS:
                convs |= held(child, f"{prefix}{name}.")
            elif (
                isinstance(child, nn.Conv2d)
                and child.in_channels == child.out_channels
                and min(child.kernel_size) == 1 < max(child.kernel_size)
            ):
                convs[prefix + name] = child
        return convs

    return {} if type(module) in _CONTAINERS else held(module, "")


def _is_setting(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_setting, value))
    return value is None or isinstance(value, bool | int | float | str)


def settings(module: nn.Module) -> dict[str, Any]:
    """Copies of the attributes that are numbers, strings or sequences of them."""
    attributes = vars(module).items()
    return {name: copy.deepcopy(v) for name, v in attributes if name not in _BOOKKEEPING and _is_setting(v)}


def _holds_values(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_holds_values, value))
    return isinstance(value, Tensor) and value.is_floating_point()


def _weightless_copy(module: nn.Module, kind: type[nn.Module]) -> nn.Module:
    """With indices, but no children, hooks or floating-point state. Code that needs those then fails."""
    weightless = object.__new__(kind)
    nn.Module.__init__(weightless)
    for name, value in (nn.Module.__getstate__(module) | dict(module.named_buffers(recurse=False))).items():
        if name in _BOOKKEEPING or _holds_values(value) or getattr(value, "__self__", None) is module:
            continue
        if isinstance(value, Tensor):
            value = value.to("cpu", copy=True)
        vars(weightless)[name] = copy.copy(value) if type(value) in (list, dict) else value
    return weightless


def _narrow_copy(conv: nn.Conv2d, channels: int) -> nn.Conv2d:
    shape: Any = conv.kernel_size, conv.stride, conv.padding, conv.dilation
    options: Any = {"bias": conv.bias is not None, "padding_mode": conv.padding_mode, "dtype": torch.float64}
    narrow = nn.Conv2d(channels, channels, *shape, **options)
    for values in narrow.parameters():  # two opposite channels, so that a ReLU never blocks a whole message
        values.detach()[1] = -values.detach()[0]
    return narrow


class Call(NamedTuple):
    conv: str
    input: Tensor
    output: Tensor


class StandIn:
    """`calls` are those of the convolutions in the latest run. `read` and `called` gather over all runs."""

    def __init__(
        self, layer: nn.Module, kind: type[nn.Module], convs: dict[str, nn.Conv2d], channels: int
    ) -> None:
        self.channels = channels
        self.calls: list[Call] = []
        self.read: set[str] = set()  # the layer's attributes
        self.called: set[str] = set()  # the paths of its submodules

        def noting(module: nn.Module, name: str) -> Any:
            self.read.add(name)
            return kind.__getattribute__(module, name)

        self.layer = _weightless_copy(layer, type(kind.__name__, (kind,), {"__getattribute__": noting}))
        copies = {layer: self.layer}
        for path, module in list(layer.named_modules(remove_duplicate=False))[1:]:
            if module not in copies:
                narrow = _narrow_copy(convs[path], channels) if path in convs else None
                copies[module] = narrow or _weightless_copy(module, type(module))
                self._watch(copies[module], path, path in convs)
            parent, _, name = path.rpartition(".")
            self.layer.get_submodule(parent).add_module(name, copies[module])

    def _watch(self, module: nn.Module, path: str, is_conv: bool) -> None:
        def note(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            self.called.add(path)
            if is_conv:
                self.calls.append(Call(path, inputs[0].detach().clone(), output.detach().clone()))

        module.register_forward_hook(note)

    def state(self) -> tuple[dict[str, Any], set[str]]:
        """What a call could leave behind for other code to read."""
        return settings(self.layer), {name for name, v in vars(self.layer).items() if _holds_values(v)}

    def run(self, method: str, x: Tensor) -> Any:
        self.calls = []
        # Loops that add in place overwrite what autograd saved, unless it saves copies.
        saving_copies = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved)
        with saving_copies, contextlib.redirect_stdout(io.StringIO()):
            return getattr(self.layer, method)(x)
