"""The tables as Markdown and as a chart, beside the paper's figures."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import BinaryIO

from matplotlib.figure import Figure

from .arms import Arm
from .results import Result
from .scoring import LOW_CUT, metric
from .tables import PUBLISHED, TABLES, Job

Results = Mapping[Job, Result]
_HEADER = (
    *("data set", "network", "loss", "seeds", "recall", "precision", "F1", "F3"),
    *("gain from sweeps", f"F3 at {LOW_CUT}", "the paper's recall, precision, F1, F3"),
)


def markdown(results: Results) -> str:
    lines = [
        "Per cent, as the mean ± standard deviation over seeds. The gain is in F3, over the same arm and",
        "seed without sweeps. The paper's figures are from its own data.",
    ]
    for table in TABLES.values():
        rows = [_HEADER, ["---"] * len(_HEADER), *(_row(arm, results) for arm in table.arms)]
        lines += ["", f"### {table.title}", "", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines) + "\n"


def draw_chart(file: BinaryIO, results: Results) -> None:
    """A panel for each table. Bars are means, and dots are seeds."""
    heights = [len(table.arms) + 1 for table in TABLES.values()]
    figure = Figure(figsize=(9, 0.5 + 0.26 * sum(heights)))
    # Fixed margins: a layout engine would take seconds over so many labels.
    margins = {"left": 0.42, "right": 0.97, "top": 0.955, "bottom": 0.03, "hspace": 0.2}
    panels = figure.subplots(len(TABLES), sharex=True, height_ratios=heights, gridspec_kw=margins)
    marks = {}
    for table, panel in zip(TABLES.values(), panels, strict=True):
        for place, arm in enumerate(table.arms):
            if scores := list(_f3(arm, results).values()):
                marks["ours"] = panel.barh(place, statistics.fmean(scores), 0.7, color="#7fb2d9")[0]
                (marks["each seed"],) = panel.plot(scores, [place] * len(scores), "k.", clip_on=False)
            if published := PUBLISHED.get(str(arm)):
                (marks["the paper, on its own data"],) = panel.plot(published[3], place, "D", color="#d95f02")
        labels = [str(arm) + ("" if _of(arm, results) else " (not run)") for arm in table.arms]
        panel.set_yticks(range(len(labels)), labels, fontsize=8)
        panel.set(xlim=(0, 100), ylim=(len(labels) - 0.4, -0.6), axisbelow=True)
        panel.set_title(table.title, loc="left", fontsize=10)
        panel.grid(axis="x", color="0.9")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("F3, per cent")
    figure.legend(marks.values(), marks.keys(), loc="upper center", ncols=len(marks), frameon=False)
    figure.savefig(file, format="png", dpi=110)


def _row(arm: Arm, results: Results) -> list[str]:
    own = _of(arm, results).values()
    ours, controls = _f3(arm, results), _f3(arm.control, results)
    return [
        *arm,
        str(len(own) or "not run"),
        *(
            _mean(metric(each.confusion, name) for each in own)
            for name in ("recall", "precision", "f1", "f3")
        ),
        _mean((ours[seed] - controls[seed] for seed in ours if seed in controls), sign="+"),
        _mean(metric(each.low_cut_confusion, "f3") for each in own),
        ", ".join(f"{value:.2f}" for value in PUBLISHED.get(str(arm), ())) or "-",
    ]


def _of(arm: Arm | None, results: Results) -> dict[int, Result]:
    return {job.seed: result for job, result in results.items() if job.arm == arm}


def _f3(arm: Arm | None, results: Results) -> dict[int, float]:
    return {seed: metric(result.confusion, "f3") for seed, result in _of(arm, results).items()}


def _mean(values: Iterable[float], sign: str = "") -> str:
    known = [value for value in values if not math.isnan(value)]
    spread = f" ± {statistics.stdev(known):.1f}" if len(known) > 1 else ""
    return f"{statistics.fmean(known):{sign}.1f}{spread}" if known else "-"
