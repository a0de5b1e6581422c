"""Speed up a lane model that you already have, with one call. Run: python examples/lane_model.py"""

import copy

import torch
from torch import Tensor, nn
from torch.utils.benchmark import Timer

import btrkernels


class MessagePassing(nn.Module):
    """SCNN's layer as lane-detection projects write it: one convolution for each row, then each column."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        sizes = [(1, 9), (1, 9), (9, 1), (9, 1)]  # down, up, right, left
        self.convs = nn.ModuleList(nn.Conv2d(channels, channels, size, padding="same") for size in sizes)

    def forward(self, x: Tensor) -> Tensor:
        for conv, axis, sign in zip(self.convs, (2, 2, 3, 3), (1, -1, 1, -1), strict=True):
            slices = list(x.split(1, axis))[::sign]
            for i in range(1, len(slices)):
                slices[i] = slices[i] + conv(slices[i - 1]).relu()
            x = torch.cat(slices[::sign], axis)
        return x


torch.manual_seed(0)
backbone = nn.Conv2d(3, 64, 8, stride=8)  # stands in for yours: 288×800 images become 36×100 maps
original = nn.Sequential(backbone, MessagePassing(64), nn.Conv2d(64, 5, 1))
images = torch.randn(1, 3, 288, 800)

fused = btrkernels.convert(copy.deepcopy(original))  # in place; the copy is only for the comparison

fused.load_state_dict(original.state_dict())  # checkpoints load as before
torch.testing.assert_close(fused(images), original(images), rtol=1e-4, atol=1e-4)
print(fused)

for name, model in (("original", original), ("fused", fused)):
    step = "model(images).sum().backward()"
    timer = Timer(step, globals={"model": model, "images": images}, num_threads=torch.get_num_threads())
    print(f"{name}: {timer.timeit(3).mean * 1e3:.0f} ms for forward and backward")
print("A real backbone takes most of a step, so a whole model gains less: see docs/performance.md.")
