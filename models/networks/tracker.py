"""The shipped tracker's network: small enough to train on a CPU, and exact to the pixel."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import btrkernels

from .context import check_gain, refuse_unbounded

MOTION_MAPS = 4
SWEEP_GAIN = 0.95  # high, to carry a faint track through many rows; kernels of 3 read little padding
LEAST_RATE_ERROR = 0.02  # columns a row, added to the predicted error
WRAP_MARGIN = 64  # columns
_ROW_CHANNELS = 16


def _conv(
    source: int, target: int, kernel: tuple[int, int] = (3, 3), stride: tuple[int, int] = (1, 1)
) -> nn.Sequential:
    padding = ((kernel[0] - stride[0]) // 2, (kernel[1] - stride[1]) // 2)
    return nn.Sequential(
        nn.Conv2d(source, target, kernel, stride, padding, bias=False),
        nn.BatchNorm2d(target),
        nn.ReLU(inplace=True),
    )


def _stage(
    channels: int, sweeps: bool, gain: float | None, kernel: tuple[int, int] = (3, 3)
) -> nn.Sequential:
    along_time = [
        btrkernels.Sweep(channels, direction, 3, max_gain=gain) for direction in ("down", "up") if sweeps
    ]
    return nn.Sequential(*along_time, _conv(channels, channels, kernel))


def _local_mean(x: Tensor, cell: tuple[int, int], cells: tuple[int, int]) -> Tensor:
    """A smooth mean over `cells` blocks of size `cell`, computed at one value per block."""
    padding = (cells[0] // 2, cells[1] // 2)
    coarse = F.avg_pool2d(F.avg_pool2d(x, cell), cells, 1, padding, count_include_pad=False)
    return F.interpolate(coarse, scale_factor=cell, mode="bilinear")


def _contrast(x: Tensor) -> Tensor:
    """Each pixel against its row's neighbours, in units of the noise nearby, softly limited to ±6."""
    excess = x - _local_mean(x, (1, 16), (1, 5))
    size = excess.abs()
    return excess / (_local_mean(size, (8, 16), (3, 3)) + 0.01 + size / 6)


def _below_loudest(x: Tensor, cell: int, cells: int) -> Tensor:
    """Each pixel less the greatest in the nearest `cells` blocks of `cell` columns."""
    loudest = F.max_pool2d(F.max_pool2d(x, (1, cell)), (1, cells), 1, (0, cells // 2))
    return x - F.interpolate(loudest, scale_factor=(1, cell))


def _quads(planes: Sequence[Tensor]) -> Tensor:
    """(N, 1, H, W) planes as (N, 4·planes, H, W/4), channels-last: four columns make four channels."""
    return torch.cat([x.reshape(x.shape[0], x.shape[2], -1, 4) for x in planes], 3).permute(0, 3, 1, 2)


class _Unfold(nn.Module):
    """Upsampling by a 1x1 convolution whose channels are dealt out over `scale` pixels."""

    def __init__(self, source: int, target: int, scale: tuple[int, int]) -> None:
        super().__init__()
        self.scale, self.target = scale, target
        self.project = nn.Conv2d(source, target * scale[0] * scale[1], 1)

    def forward(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        blocks = self.project(x).permute(0, 2, 3, 1).reshape(count, height, width, *self.scale, self.target)
        size = (count, height * self.scale[0], width * self.scale[1], self.target)
        return blocks.transpose(2, 3).reshape(size).permute(0, 3, 1, 2)


class Tracker(nn.Module):
    """From records of normal scores, (N, 1, H, W) of any size, to the logit that a pixel is on a track.

    A filter bank reads each row. Sweeps down and up then gather evidence along tracks, on cells of 8x16
    and then of 4x4 pixels, and the head puts that evidence back on the rows to pick the pixel.
    `sweeps=False` leaves the sweeps out, to measure what they add. `sweep_gain` is their `max_gain`.
    """

    stride = (8, 16)  # of the coarsest level
    row_planes = 2  # that the filter bank reads

    def __init__(
        self, channels: int = 32, sweeps: bool = True, sweep_gain: float | None = SWEEP_GAIN
    ) -> None:
        super().__init__()
        check_gain(sweep_gain)
        bank = nn.Conv2d(4 * self.row_planes, _ROW_CHANNELS, (1, 5), padding=(0, 2))
        self.rows = nn.Sequential(bank, nn.ReLU(inplace=True))
        self.cells = nn.Sequential(_conv(_ROW_CHANNELS, channels, (4, 3), (4, 1)), _conv(channels, channels))
        self.surroundings = nn.Sequential(
            _conv(channels, 2 * channels, (2, 4), (2, 4)),
            _stage(2 * channels, sweeps, sweep_gain, (3, 5)),
            _Unfold(2 * channels, channels, (2, 4)),
        )
        self.stages = nn.ModuleList(_stage(channels, sweeps, sweep_gain) for _ in range(2))
        self.to_rows = _Unfold(channels, _ROW_CHANNELS, (4, 1))
        self.head = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(_ROW_CHANNELS, _ROW_CHANNELS, 3, padding=1),
            nn.ReLU(inplace=True),
            pixels := _Unfold(_ROW_CHANNELS, 1, (1, 4)),
        )
        assert pixels.project.bias is not None
        nn.init.constant_(pixels.project.bias, -4.5)  # about one pixel in a hundred is on a track
        self.register_load_state_dict_pre_hook(refuse_unbounded)

    def forward(self, x: Tensor, wrap: bool = False) -> Tensor:
        """With `wrap`, the last column neighbours the first."""
        height, width = x.shape[2:]
        margin = WRAP_MARGIN if wrap else 0
        if wrap:
            columns = torch.arange(-margin, width + margin + -width % self.stride[1], device=x.device)
            x = x[..., columns % torch.full_like(columns, width)]  # ONNX cannot take `% width` at any size
        x = F.pad(x, (0, -x.shape[3] % self.stride[1], 0, -height % self.stride[0]))
        rows = self.rows(_quads(self._planes(x)))
        cells = self._cells(rows, x)
        cells = cells + self._surroundings(cells)
        for stage in self.stages:
            cells = cells + stage(cells)
        return self._maps(rows, cells)[..., :height, margin : margin + width]

    def _planes(self, x: Tensor) -> tuple[Tensor, ...]:
        return x, _contrast(x)

    def _cells(self, rows: Tensor, x: Tensor) -> Tensor:
        return self.cells(rows)

    def _surroundings(self, cells: Tensor) -> Tensor:
        return self.surroundings(cells)

    def _maps(self, rows: Tensor, cells: Tensor) -> Tensor:
        return self.head(rows + self.to_rows(cells))


class MotionTracker(Tracker):
    """From `record_planes`, (N, 3, H, W), to four maps: (N, 4, H, W).

    They are the logit that a pixel is on a track; and, given that it is, the logit that the source is
    sounding, its rate in columns a row, and the log of that rate's mean absolute error. To tell a sidelobe
    from a target, it reads levels as well as ranks, and has a third scale of 16x32 pixels that sees about 300
    columns.
    """

    stride = (16, 32)
    row_planes = 6

    def __init__(
        self, channels: int = 32, sweeps: bool = True, sweep_gain: float | None = SWEEP_GAIN
    ) -> None:
        super().__init__(channels, sweeps, sweep_gain)
        self.lobes = nn.Sequential(_conv(4 * 6, channels, (1, 7)), nn.Conv2d(channels, channels, 1))
        self.panorama = nn.Sequential(
            _conv(2 * channels, 2 * channels, (2, 2), (2, 2)),
            _conv(2 * channels, 2 * channels, (3, 5)),
            _conv(2 * channels, 2 * channels, (3, 3)),
            _Unfold(2 * channels, 2 * channels, (2, 2)),
        )
        self.motion = nn.Sequential(
            nn.Conv2d(channels, 2 * channels, 1), nn.ReLU(inplace=True), _Unfold(2 * channels, 3, (4, 4))
        )

    def _planes(self, x: Tensor) -> tuple[Tensor, ...]:
        rank, level, share = (plane.contiguous() for plane in x.split(1, 1))
        excess = level - _local_mean(level, (1, 16), (1, 5))
        return *super()._planes(rank), level, excess, share, _below_loudest(share, 16, 11)

    def _cells(self, rows: Tensor, x: Tensor) -> Tensor:
        """A main lobe is the loudest in its neighbourhood, and a sidelobe is not."""
        _, level, share = (plane.contiguous() for plane in F.avg_pool2d(x, (4, 1)).split(1, 1))
        below = [_below_loudest(plane, 4, cells) for plane in (level, 3 * share) for cells in (3, 9)]
        padded = F.pad(share, (1, 1))
        slope = (padded[..., 2:] - padded[..., :-2]) / (0.02 - _below_loudest(-share, 4, 5) - below[3] / 3)
        return self.cells(rows) + self.lobes(_quads([3 * share, 2 * slope.clamp(-1, 1), *below]))

    def _surroundings(self, cells: Tensor) -> Tensor:
        pool, gather, unfold = self.surroundings
        coarse = pool(cells)
        return unfold(gather(coarse + self.panorama(coarse)))

    def _maps(self, rows: Tensor, cells: Tensor) -> Tensor:
        return torch.cat([super()._maps(rows, cells), self.motion(cells)], 1)
