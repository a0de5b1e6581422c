"""What the parity checks ask of a back end whose sweeps run different code for different shapes."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator

from .base import Backend, Workload

Representative = tuple[Backend, Workload]  # The check shortens it to the few slices that reach every tap.


class SweepVariants(ABC):
    @abstractmethod
    def variant(self, work: Workload) -> Hashable:
        """Equal for sweeps that run the same code, on one device and in one type."""

    @abstractmethod
    def representative(self, work: Workload) -> Representative:
        """A sweep that runs the same code as `work`."""

    @abstractmethod
    def representatives(self, work: Workload) -> Iterator[Representative]:
        """Sweeps on `work`'s device and in its type that between them run all of the code."""
