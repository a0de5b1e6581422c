"""A head for tracks that run down the image: it moves each row's peak onto a curve fitted along time.

At 5 dB one row places a track to about a pixel, and the label is exact to the pixel, so the answer must be
averaged over dozens of rows. A convolution needs a filter for every slope and curvature to do that. A fit to
the peaks' columns needs none.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CELL = 16  # columns that share a fit
# Columns that a fit reads on each side of a cell's middle. The first keeps a neighbouring track out, and the
# second keeps a steep one in.
REACHES = (20, 48)
SPANS = (8, 16, 32, 64)  # rows that a fit reads on each side
_FITS = len(REACHES) * len(SPANS)
_TAPS = 13
_HIDDEN = 32
_FLOOR = -12.0  # the logit far from the curve
_RIDGE = 1e-5


class TrackFit(nn.Module):
    """From (N, 1, H, W) logits and their images to better logits. `CELL` must divide W.

    For each row and cell, parabolas are fitted to the peaks of the nearby rows, at each reach and span.
    A small network sees how they agree, and decides how to mix them, how wide and sharp a ridge to draw
    there, and how far it replaces the given logits, which it can keep where tracks cross. Where a row is
    clear enough, its own pixels then choose among those of the ridge.
    """

    def __init__(self, in_channels: int = 1) -> None:
        super().__init__()
        # It starts as the matched filter of a beam with a sigma of two columns.
        self.row_filter = nn.Conv2d(in_channels, 1, (1, _TAPS), padding=(0, _TAPS // 2), bias=False)
        with torch.no_grad():
            bell = (-_offsets(_TAPS, self.row_filter.weight).square() / 8).exp()
            self.row_filter.weight.copy_((bell - bell.mean()) / in_channels)
        self.judge = nn.Sequential(
            nn.Conv2d(3 * _FITS + 2 * len(REACHES) + len(SPANS) + 2, _HIDDEN, 1),
            nn.GELU(),
            nn.Conv2d(_HIDDEN, _HIDDEN, (7, 1), padding=(12, 0), dilation=(4, 1)),
            nn.GELU(),
            verdict := nn.Conv2d(_HIDDEN, _FITS + 4, 1),
        )
        nn.init.zeros_(verdict.weight)

    def forward(self, logits: Tensor, images: Tensor) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        with torch.autocast(logits.device.type, enabled=False):  # 16 bits cannot hold a tenth of a column
            by_reach = [_candidates(logits, reach) for reach in REACHES]
            curves, support, evidence = (torch.cat(maps, 1) for maps in zip(*by_reach, strict=True))
            narrow, wide = curves.chunk(2, 1)
            response = self.row_filter(images.to(logits.dtype))
            by_cell = response.unflatten(3, (-1, CELL))
            signal, noise = by_cell.amax(4), 4 * by_cell.diff(2).abs().mean(4)
            verdict = self.judge(torch.cat([support, evidence, _log_square(narrow - wide), signal, noise], 1))
            mix, sharpness, margin, trust, clarity = verdict.split([_FITS, 1, 1, 1, 1], 1)
            curve = (mix.softmax(1) * curves).sum(1, keepdim=True)
            nearby = (8 * support[:, :1]).tanh()  # 0 leaves a cell with no peak near it as it is
            trust = nearby * trust.sigmoid()

            cells = logits.unflatten(3, (-1, CELL))
            distance = (_offsets(CELL, logits) - curve[..., None]).abs()
            # The margin marks a second pixel where the curve runs near the edge between two.
            half_width = 0.5 + F.softplus(margin - 1)[..., None]
            ridge = (4 * F.softplus(sharpness + 1)[..., None] * (half_width - distance)).clamp(min=_FLOOR)
            off_peak = (F.max_pool2d(response, (1, 3), 1, (0, 1)) - response).unflatten(3, (-1, CELL))
            penalty = 8 * (nearby * F.softplus(clarity))[..., None] * off_peak
            return (torch.lerp(cells, ridge, trust[..., None]) - penalty).flatten(3)


def _candidates(logits: Tensor, reach: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each span, the fitted offset and the weight behind it; and what else speaks for or against them."""
    mass, peak, spread = row_peaks(logits, reach)
    weight = mass / (mass + 1) / (1 + spread / 4)  # a row with two peaks has its mean at neither
    fits = [local_parabola(peak, weight, span) for span in SPANS]
    curves, support = (torch.cat(maps, 1) for maps in zip(*fits, strict=True))
    curves = curves.clamp(-2 * reach, 2 * reach)  # a fit to a few distant rows can land anywhere
    departures = curves - torch.cat([peak, curves[:, :-1]], 1)  # from the next shorter fit
    evidence = [departures.asinh(), _log_square(departures), mass.log1p(), spread.log1p()]
    return curves, support, torch.cat(evidence, 1)


def row_peaks(logits: Tensor, reach: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each row and cell: the mass within `reach`, and the mean and variance of its offsets."""
    offsets = _offsets(2 * reach, logits)
    taper = (3 - 3 * offsets.abs() / reach).clamp(max=1)
    kernels = torch.stack([taper, taper * offsets, taper * offsets**2])[:, None, None]
    # Squared, so that a faint background does not outweigh the peak.
    density = logits.sigmoid().square().expand(-1, 3, -1, -1)
    sums = F.conv2d(density, kernels, stride=(1, CELL), padding=(0, reach - CELL // 2), groups=3)
    mass, first, second = sums.split(1, 1)
    mean = first / (mass + 1e-6)
    return mass, mean, (second / (mass + 1e-6) - mean.square()).clamp(min=0)


def local_parabola(values: Tensor, weight: Tensor, span: int) -> tuple[Tensor, Tensor]:
    """Local quadratic regression down each column of (N, 1, H, W) maps: its value, and the mean weight."""
    time = _offsets(2 * span + 1, values) / (span + 1)
    window = (1 - time.square()).square()
    kernels = torch.stack([window / window.sum() * time**power for power in (0, 1, 2, 3, 4, 0, 1, 2)])
    maps = torch.cat([weight.expand(-1, 5, -1, -1), (weight * values).expand(-1, 3, -1, -1)], 1)
    sums = F.conv2d(maps, kernels[:, None, :, None], padding=(span, 0), groups=len(kernels))
    support = sums[:, :1]
    # Weighted means of t, t², t³, t⁴, y, yt and yt².
    t1, t2, t3, t4, y, yt1, yt2 = (sums[:, 1:] / (support + 1e-6)).split(1, 1)
    # y = level + slope·t + bend·t². Centring leaves two equations, in the covariances of t, t² and y.
    a, b, c = t2 - t1 * t1 + _RIDGE, t3 - t1 * t2, t4 - t2 * t2 + _RIDGE
    u, v = yt1 - y * t1, yt2 - y * t2
    determinant = (a * c - b * b).clamp(min=_RIDGE**2)
    slope, bend = (c * u - b * v) / determinant, (a * v - b * u) / determinant
    return y - slope * t1 - bend * t2, support


def _log_square(x: Tensor) -> Tensor:
    return (x.square() + 0.01).log() / 4


def _offsets(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device) - (count - 1) / 2
