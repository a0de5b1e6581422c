"""Linear interpolation along one axis, a stretch of outputs at a time, and its adjoint without atomics."""

import torch
from torch import Tensor

from ..interpolation import axis


class Stretch:
    """Outputs `begin` to `end` along `dim`, of `outputs` interpolated from `source`."""

    def __init__(
        self, source: Tensor, dim: int, outputs: int, align_corners: bool, begin: int, end: int
    ) -> None:
        self.dim, last = dim, source.shape[dim] - 1
        step, start, unit = axis(last + 1, outputs, align_corners)
        position = (torch.arange(begin, end, device=source.device) * step + start).clamp(0, last * unit)
        self.position, self.unit, self.before = position, unit, position // unit
        self.after = (self.before + 1).clamp(max=last)
        self.fraction = (position % unit).to(torch.promote_types(source.dtype, torch.float32)) / unit
        # The sources that these outputs read, and the most outputs that read any one of them.
        self.first_source = max(begin * step + start, 0) // unit
        self.sources = min(max((end - 1) * step + start, 0) // unit + 1, last) + 1 - self.first_source
        self.readers = min(2 * unit // step + 2, end - begin)

    def _along_dim(self, values: Tensor) -> Tensor:
        return values[:, None] if self.dim == 2 else values

    def interpolate(self, source: Tensor) -> Tensor:
        before, after = (source.index_select(self.dim, index) for index in (self.before, self.after))
        return before * self._along_dim(1 - self.fraction) + after * self._along_dim(self.fraction)

    def fold(self, grad: Tensor) -> Tensor:
        """The gradient of the sources from `first_source` on. Each gathers from its own readers."""
        source = self.first_source + torch.arange(self.sources, device=grad.device)[:, None]
        first_reader = torch.searchsorted(self.position, (source - 1) * self.unit, right=True)
        reader = first_reader + torch.arange(self.readers, device=grad.device)
        exists = reader < len(self.after)
        reader = torch.where(exists, reader, 0)
        fraction = self.fraction[reader]
        weight = (self.before[reader] == source) * (1 - fraction) + (self.after[reader] == source) * fraction
        gathered = grad.index_select(self.dim, reader.flatten()).unflatten(self.dim, reader.shape)
        weight = weight * exists
        return (gathered * (weight[..., None] if self.dim == 2 else weight)).sum(self.dim + 1)
