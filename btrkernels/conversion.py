"""Between line sweeps and the `nn.Conv2d` that SCNN implementations loop over."""

from torch import nn

from .stencil import DIRECTIONS


def _oriented(direction: str, along: int, across: int) -> tuple[int, int]:
    """Sizes along and across a slice, as (height, width)."""
    axis, _ = DIRECTIONS[direction]
    return (across, along) if axis == 2 else (along, across)


def check_conv(direction: str, conv: nn.Conv2d, down: nn.Conv2d, wrap: bool) -> None:
    """Refuse a convolution that a line sweep would not reproduce. `down`, checked first, sets the sizes."""
    if not isinstance(conv, nn.Conv2d) or type(conv).forward is not nn.Conv2d.forward:
        raise TypeError(f"{direction} must be a plain nn.Conv2d, got {type(conv).__name__}")
    if not isinstance(conv.weight, nn.Parameter):
        raise ValueError(f"{direction}.weight is computed by pruning or a parametrization; remove that first")
    size = max(down.kernel_size)
    if size % 2 == 0:
        raise ValueError(f"{direction} has kernel_size={conv.kernel_size}, but a sweep needs an odd size")
    needed = {
        "in_channels": down.in_channels,
        "out_channels": down.in_channels,
        "kernel_size": _oriented(direction, size, 1),
        "stride": (1, 1),
        "dilation": (1, 1),
        "groups": 1,
        "padding": "same" if conv.padding == "same" else _oriented(direction, size // 2, 0),
        "padding_mode": "circular" if wrap else "zeros",
    }
    for name, value in needed.items():
        if getattr(conv, name) != value:
            raise ValueError(f"{direction} has {name}={getattr(conv, name)!r}, but its sweep needs {value!r}")


def empty_conv(direction: str, channels: int, size: int, wrap: bool) -> nn.Conv2d:
    """The convolution of a line sweep, on the meta device."""
    return nn.Conv2d(
        channels,
        channels,
        _oriented(direction, size, 1),
        padding=_oriented(direction, size // 2, 0),
        padding_mode="circular" if wrap else "zeros",
        device="meta",
    )


def copy_parameters(source: nn.Module, target: nn.Module) -> None:
    """Give `target` copies of `source`'s weight and bias, with their device, type and `requires_grad`."""
    target.register_parameter("bias", None)
    shapes = {"weight": target.get_parameter("weight").shape, "bias": (-1,)}
    for name, shape in shapes.items():
        if (values := getattr(source, name)) is not None:
            copy = values.detach().flatten().clone().view(shape)
            target.register_parameter(name, nn.Parameter(copy, values.requires_grad))
