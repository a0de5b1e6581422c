"""Rows as Markdown and as a chart."""

import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from .record import Row, SpeedUp, Timing

HEADER = ["case", "ours, ms", "fastest peer, ms", "speed-up", "of limit", "peak MB, ours / peer"]


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def _title(row: Row) -> str:
    return " ".join(word.replace("x", "×") if word[0].isdigit() else word for word in row.case.split())


def _milliseconds(timing: Timing) -> str:
    return f"{float(f'{timing.seconds * 1e3:.3g}'):,g}"


def _ratio(speed_up: SpeedUp) -> str:
    return f"**{speed_up.ratio:.1f}×**" + ("" if speed_up.spread is None else f" ±{speed_up.spread:.0%}")


def _cells(row: Row, backend: str, graphed: bool) -> list[str]:
    ours, speed_ups = row.ours(backend, graphed), row.speed_ups(backend, "graphed" if graphed else "fastest")
    peers = [speed_up.peer for speed_up in speed_ups[:1]]
    how = [backend] * (backend != "auto") + ["graphed"] * graphed
    if backend == "auto" and ours[0].ran not in ([], ["cpu"]):
        how.insert(0, f"auto ({', '.join(ours[0].ran)})")
    return [
        ", ".join([_title(row), *how]),
        " / ".join(map(_milliseconds, ours)),
        "".join(f"{_milliseconds(peer)} ({peer.contender})" for peer in peers),
        " / ".join(map(_ratio, speed_ups)),
        f"{row.seconds_at_limit / ours[0].seconds:.0%}" if row.seconds_at_limit else "",
        " / ".join(f"{timing.peak_bytes / 1e6:,.0f}" for timing in [ours[0], *peers]),
    ]


def table(rows: list[Row]) -> str:
    lines = [
        _cells(row, backend, graphed)
        for row in rows
        for backend in row.backends
        for graphed in (False, True)
        if row.ours(backend, graphed)
    ]
    return markdown(HEADER, lines)


def _ratios(row: Row) -> list[float]:
    return [speed_up.ratio for backend in row.backends for speed_up in row.speed_ups(backend)]


def summary(rows: list[Row]) -> str:
    """Each pass's speed-ups, over all cases and both memory formats."""
    lines = []
    for name in ("forward", "training"):
        chosen = [row for row in rows if row.case.endswith(name)]
        if ratios := [ratio for row in chosen for ratio in _ratios(row)]:
            figures = (f"{choose(ratios):.1f}×" for choose in (min, statistics.median, max))
            lines.append([name, str(len(chosen)), *figures])
    return markdown(["pass", "cases", "worst", "median", "best"], lines)


def draw_chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(map(_title, rows)), [min(_ratios(row)) for row in rows], color="#4c9be8")
    axes.bar_label(bars, fmt="%.1f×", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xlabel="speed-up over the fastest peer, in our slower memory format", ylim=(len(rows) - 0.4, -0.6)
    )
    axes.tick_params(axis="y", labelsize=8)
    axes.margins(x=0.08)
    figure.savefig(path, dpi=110)
