"""Lane-segmentation networks around a context layer at a stride of 8, as plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CHANNELS = 128  # of the context layer


class _Downsample(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv2d(before, after - before, 3, 2, 1), nn.BatchNorm2d(after)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(torch.cat([self.conv(x), F.max_pool2d(x, 2)], 1)).relu_()


class _Factorised(nn.Module):
    """ERFNet's residual block: two 3 × 3 convolutions, each as 3 × 1 and 1 × 3."""

    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()

        def pair(d: int) -> list[nn.Module]:
            return [
                nn.Conv2d(channels, channels, (3, 1), padding=(d, 0), dilation=(d, 1)),
                nn.ReLU(inplace=True),
                nn.Conv2d(channels, channels, (1, 3), padding=(0, d), dilation=(1, d)),
                nn.BatchNorm2d(channels),
            ]

        self.body = nn.Sequential(*pair(1), nn.ReLU(inplace=True), *pair(dilation))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.body(x)).relu_()


def erfnet(context: nn.Module, classes: int) -> nn.Sequential:
    """Romera et al.'s encoder and decoder, without dropout. The logits have the image's size."""

    def upsample(before: int, after: int) -> list[nn.Module]:
        conv = nn.ConvTranspose2d(before, after, 3, 2, 1, output_padding=1)
        return [conv, nn.BatchNorm2d(after), nn.ReLU(inplace=True), _Factorised(after), _Factorised(after)]

    encoder = nn.Sequential(
        _Downsample(3, 16),
        _Downsample(16, 64),
        *(_Factorised(64) for _ in range(5)),
        _Downsample(64, CHANNELS),
        *(_Factorised(CHANNELS, dilation) for dilation in (2, 4, 8, 16) * 2),
    )
    decoder = nn.Sequential(*upsample(CHANNELS, 64), *upsample(64, 16), nn.ConvTranspose2d(16, classes, 2, 2))
    return nn.Sequential(encoder, context, decoder)


def resnet18(context: nn.Module, classes: int) -> nn.Sequential:
    """timm's, dilated, with a 1 × 1 projection and a 1 × 1 head. The logits are at a stride of 8."""
    import timm

    backbone = timm.create_model("resnet18", output_stride=8, num_classes=0, global_pool="")
    projection = nn.Conv2d(512, CHANNELS, 1, bias=False), nn.BatchNorm2d(CHANNELS), nn.ReLU()
    return nn.Sequential(nn.Sequential(backbone, *projection), context, nn.Conv2d(CHANNELS, classes, 1))
