"""Stand-ins for the ways in which lane-detection projects write SCNN and RESA."""

import torch
import torch.nn.functional as F
from torch import nn

CHANNELS = 4
TRAVEL = {"d": (2, 1), "u": (2, -1), "r": (3, 1), "l": (3, -1)}  # (axis, sign)


def line_conv(axis, size=3, **options):
    kernel = (1, size) if axis == 2 else (size, 1)
    return nn.Conv2d(CHANNELS, CHANNELS, kernel, **{"padding": "same", "bias": False} | options)


class Scnn(nn.Module):
    """A loop over a list of slices. With `short`, the backward loops stop before index 0."""

    def __init__(self, order="durl", short=False, **options):
        super().__init__()
        self.order, self.short = order, short
        for letter in order:
            self.add_module(f"conv_{letter}", line_conv(TRAVEL[letter][0], **options))

    def message(self, conv, previous):
        return F.relu(conv(previous))

    def forward(self, x):
        for letter in self.order:
            axis, sign = TRAVEL[letter]
            slices = list(x.split(1, axis))
            for i in range(len(slices))[::sign][1 : -1 if self.short and sign < 0 else None]:
                slices[i] = slices[i] + self.message(getattr(self, f"conv_{letter}"), slices[i - sign])
            x = torch.cat(slices, axis)
        return x


class AddingInPlace(Scnn):
    """With `overwrites`, into the caller's tensor."""

    def __init__(self, overwrites=False):
        super().__init__()
        self.overwrites = overwrites

    def forward(self, features):
        x = features if self.overwrites else features.clone()
        for conv, (axis, sign) in zip(self.children(), TRAVEL.values(), strict=True):
            for i in range(x.shape[axis])[::sign][1:]:
                x.narrow(axis, i, 1).add_(conv(x.narrow(axis, i - sign, 1)).relu())
        return x


class LoopInAMethod(nn.Module):
    """A whole model, one of whose methods is the layer."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 1), nn.BatchNorm2d(CHANNELS))
        self.passes = nn.ModuleList(line_conv(axis) for axis, _ in TRAVEL.values())

    def forward(self, images, labels=None):
        return self.message_passing_forward(self.stem(images)).relu_()

    def message_passing_forward(self, x):
        for conv, (axis, sign) in zip(self.passes, TRAVEL.values(), strict=True):
            done = []
            for piece in x.split(1, axis)[::sign]:
                done.append(piece + conv(done[-1]).relu() if done else piece)
            x = torch.cat(done[::sign], axis)
        return x


class Resa(nn.Module):
    def __init__(self, order="durl", iterations=2, alpha=2.0, sign=1, **options):
        super().__init__()
        self.order, self.iterations, self.alpha, self.sign = order, iterations, alpha, sign
        self.convs = nn.ModuleDict(
            {f"{c}{i}": line_conv(TRAVEL[c][0], **options) for c in order for i in range(iterations)}
        )
        self.activation = nn.ReLU()

    def index(self, name, size):
        reach = self.sign * TRAVEL[name[0]][1] * (size // 2 ** (self.iterations - int(name[1])))
        return (torch.arange(size) + reach) % size

    def forward(self, x):
        for name, conv in self.convs.items():
            axis = TRAVEL[name[0]][0]
            x = x + self.alpha * self.activation(conv(x.index_select(axis, self.index(name, x.shape[axis]))))
        return x


class ResaOfOneSize(Resa):
    def __init__(self, height, width):
        super().__init__()
        for name in self.convs:
            setattr(self, f"index_{name}", super().index(name, height if name[0] in "du" else width))

    def index(self, name, size):
        return getattr(self, f"index_{name}")


class Factorised(nn.Module):
    """A residual block as ERFNet has: the same convolutions, and no message passing."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(*map(line_conv, (3, 2, 3, 2)), nn.BatchNorm2d(CHANNELS))

    def forward(self, x):
        return x + self.body(x)
