"""A run's results, their file, and the ratios that follow from them. Reading one needs no btrkernels."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

# comparison -> the peers' roles, and whether both sides are CUDA graphs
COMPARISONS = {
    "fastest": (("eager", "compiled", "library"), False),
    "eager": (("eager", "library"), False),
    "compiled": (("compiled",), False),
    "graphed": (("eager", "compiled"), True),
}


@dataclass
class Timing:
    contender: str
    role: str
    backend: str | None = None  # ours only: the one asked for
    graphed: bool = False
    ran: list[str] = field(default_factory=list)  # ours only: the back ends that served it
    samples: list[float] = field(default_factory=list)  # seconds per call, in each round
    peak_bytes: int = 0
    failure: str | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.backend, self.contender, "graphed" * self.graphed]))


class SpeedUp(NamedTuple):
    ours: Timing
    peer: Timing

    @property
    def ratio(self) -> float:
        return self.peer.seconds / self.ours.seconds

    @property
    def spread(self) -> float | None:
        """Half the interquartile range of the rounds' own ratios, relative to their median."""
        ratios = [peer / ours for peer, ours in zip(self.peer.samples, self.ours.samples, strict=False)]
        if len(ratios) < 2:
            return None
        low, middle, high = statistics.quantiles(ratios, method="inclusive")
        return (high - low) / (2 * middle)


@dataclass
class Row:
    case: str
    timings: list[Timing]
    seconds_at_limit: float | None = None

    @property
    def failures(self) -> list[str]:
        return [f"{self.case}: {timing.label}: {timing.failure}" for timing in self.timings if timing.failure]

    @property
    def backends(self) -> list[str]:
        return list(dict.fromkeys(timing.backend for timing in self.timings if timing.backend))

    def _timed(self, graphed: bool) -> list[Timing]:
        return [
            each for each in self.timings if each.graphed == graphed and each.samples and not each.failure
        ]

    def ours(self, backend: str, graphed: bool = False) -> list[Timing]:
        """One for each memory format."""
        return [timing for timing in self._timed(graphed) if timing.backend == backend]

    def speed_ups(self, backend: str, comparison: str = "fastest") -> list[SpeedUp]:
        """Each of `ours` against the fastest peer that the comparison admits."""
        roles, graphed = COMPARISONS[comparison]
        peers = [timing for timing in self._timed(graphed) if timing.role in roles]
        if not peers:
            return []
        peer = min(peers, key=lambda timing: timing.seconds)
        return [SpeedUp(ours, peer) for ours in self.ours(backend, graphed)]


def write_rows(path: Path, setup: str, rows: Iterable[Row]) -> None:
    """Replaces the file in one step, so that a run that is cut short leaves a whole record."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text(json.dumps({"setup": setup, "rows": [asdict(row) for row in rows]}) + "\n")
    draft.replace(path)


def read_setup(path: Path) -> str:
    """The device and the versions, in words."""
    return json.loads(path.read_text())["setup"]


def read_rows(path: Path) -> list[Row]:
    rows = json.loads(path.read_text())["rows"]
    return [Row(**row | {"timings": [Timing(**timing) for timing in row["timings"]]}) for row in rows]
