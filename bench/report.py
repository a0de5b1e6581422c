"""A run's JSON as a Markdown table and a chart."""

import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from .peers import LIBRARIES, OURS


class Timing(NamedTuple):
    seconds: float
    contender: str
    peak_bytes: int


class Row(NamedTuple):
    case: str
    ours: list[Timing]  # channels-last, then contiguous
    peers: list[Timing]  # fastest first
    target: float
    seconds_at_limit: float

    @property
    def ratios(self) -> list[float]:
        return [self.peers[0].seconds / timing.seconds for timing in self.ours]


def read_rows(path: Path) -> list[Row]:
    groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for result in json.loads(path.read_text())["benchmarks"]:
        groups[result["group"]].append({**result["extra_info"], "seconds": result["stats"]["median"]})
    rows = []
    for case, results in groups.items():
        timings = [Timing(*(result[name] for name in Timing._fields)) for result in results]
        ours = [timing for timing in timings if timing.contender.startswith(OURS)]
        peers = sorted(timing for timing in timings if timing not in ours)
        if ours and peers:
            label = case.replace("-", " ").replace("x", "×")
            rows.append(Row(label, ours, peers, results[0]["target"], results[0]["seconds_at_limit"]))
    return rows


def _milliseconds(timing: Timing) -> str:
    return f"{float(f'{timing.seconds * 1e3:.3g}'):,g}"


def _cells(row: Row) -> list[str]:
    best = row.peers[0]
    eager = [p for p in row.peers if p.contender in LIBRARIES or p.contender.startswith(("loop", "dense"))]
    return [
        row.case,
        " / ".join(map(_milliseconds, row.ours)),
        f"{_milliseconds(best)} ({best.contender})",
        " / ".join(
            f"**{ratio:.1f}×**" if ratio >= row.target else f"{ratio:.2f}× (miss)" for ratio in row.ratios
        ),
        f"{row.target:g}×",
        f"{eager[0].seconds / row.ours[0].seconds:.1f}×" if eager else "",
        f"{row.seconds_at_limit / row.ours[0].seconds:.0%}",
        f"{row.ours[0].peak_bytes / 1e6:,.0f} / {best.peak_bytes / 1e6:,.0f}",
    ]


def table(rows: list[Row]) -> str:
    header = [
        "case",
        "ours, ms",
        "fastest peer, ms",
        "speed-up",
        "target",
        "over eager",
        "of limit",
        "peak MB, ours / peer",
    ]
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *map(_cells, rows)]
    )


def spread(rows: list[Row]) -> str:
    """The median and the worst speed-up of each pass, over both memory formats."""
    lines = []
    for name in ("forward", "training"):
        if ratios := [ratio for row in rows if row.case.endswith(name) for ratio in row.ratios]:
            lines.append(f"{name}: median {statistics.median(ratios):.1f}×, worst {min(ratios):.1f}×")
    return "; ".join(lines)


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    cases = [row.case for row in rows]
    bars = axes.barh(
        cases, [min(row.ratios) for row in rows], color="#4c9be8", label="in the slower memory format"
    )
    axes.bar_label(bars, fmt="%.1f×", padding=3, fontsize=8)
    axes.scatter([row.target for row in rows], cases, marker="|", color="black", s=90, label="target")
    axes.set(xlabel="speed-up over the fastest peer", ylim=(len(rows) - 0.4, -0.6))
    axes.tick_params(axis="y", labelsize=8)
    axes.margins(x=0.08)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
