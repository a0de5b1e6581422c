"""The speed-ups that the GPU kernels aim for, each set beside what was measured."""

from typing import NamedTuple

from ..record import COMPARISONS, Row
from ..tables import markdown

BACKENDS = ("auto", "cuda", "triton")


class Target(NamedTuple):
    case: str
    comparison: str  # one of `COMPARISONS`
    ratio: float


def _targets(call: str, **ratios: float) -> list[Target]:
    return [Target(f"{call} float16 training", comparison, ratio) for comparison, ratio in ratios.items()]


TARGETS = [
    *_targets("SC 1x128x36x100", graphed=8, eager=25),
    *_targets("SC 8x128x36x100", graphed=8, eager=25),
    *_targets("MSC 1x128x36x100", graphed=8, eager=25),
    *_targets("MSC 8x128x36x100", graphed=8, eager=25),
    *_targets("SC 8x256x44x75", graphed=2.5),
    *_targets("SC 8x512x44x75", graphed=2.5),
    *_targets("MSC 4x2048x44x75", graphed=1.5),
    *_targets("MTL 8x1x700x1200", eager=4, compiled=1.2),
    *_targets("DiceCE 4x19x128x256 to 512x1024", eager=5, compiled=2),
]


class Verdict(NamedTuple):
    case: str
    comparison: str
    target: float
    measured: dict[str, float]  # for each back end, in our slower memory format
    auto_took: list[str]
    status: str  # of `auto`, which is what users get: "met", "missed" or "not measured"


def _ratio(row: Row, backend: str, comparison: str) -> float | None:
    """None if anyone who takes part failed: that might have been the fastest peer, or our slower format."""
    roles, graphed = COMPARISONS[comparison]
    part = [t for t in row.timings if t.graphed == graphed and (t.backend == backend or t.role in roles)]
    if any(timing.failure for timing in part):
        return None
    return min((speed_up.ratio for speed_up in row.speed_ups(backend, comparison)), default=None)


def judge(target: Target, rows: list[Row]) -> Verdict:
    rows = [row for row in rows if row.case == target.case]
    measured = {
        backend: ratio
        for row in rows
        for backend in row.backends
        if (ratio := _ratio(row, backend, target.comparison))
    }
    took = sorted({name for row in rows for timing in row.ours("auto") for name in timing.ran})
    status = (
        "not measured" if "auto" not in measured else "met" if measured["auto"] >= target.ratio else "missed"
    )
    return Verdict(*target, measured, took, status)


def table(verdicts: list[Verdict]) -> str:
    lines = [
        [
            each.case,
            each.comparison,
            f"{each.target:g}×",
            *(f"{each.measured[name]:.2f}×" if name in each.measured else "" for name in BACKENDS),
            ", ".join(each.auto_took),
            each.status,
        ]
        for each in verdicts
    ]
    return markdown(["case", "against", "target", *BACKENDS, "auto took", "status"], lines)
