"""The bench's rows as data in bench/results/tracker.json, and as Markdown in the manual."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from btrkernels.models.tracking.scoring import Score

from ..publish import RESULTS, ROOT
from ..tables import markdown
from .calibration import BINS, Bin, expected_error
from .peers import PEAK_PICKING

FILE = RESULTS / "tracker.json"
# <!-- tracker: records --> ... <!-- end -->
BLOCK = re.compile(r"(<!-- tracker: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

Scores = Mapping[str, Mapping[str, Score]]  # by record, then by tracker


def _scores_table(scores: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> str:
    def cells(tracker: str, score: Score) -> list[str]:
        f1 = f"**{score.f1:.3f}** ({score.recall:.2f}, {score.precision:.2f})"
        return [f1] if tracker == PEAK_PICKING else [f1, str(score.switches), f"{score.gospa:.2f}"]

    header = ["record"]
    for tracker in next(iter(scores.values())):
        header += [f"{tracker}: F1 (recall, precision)", "switches", "GOSPA, °"][
            : len(cells(tracker, Score()))
        ]
    lines = (
        [record, *(cell for tracker, counts in row.items() for cell in cells(tracker, Score(**counts)))]
        for record, row in scores.items()
    )
    return markdown(header, lines)


def _calibration_table(saved: list[list[Any]]) -> str:
    bins = [Bin(*each) for each in saved]
    lines = (
        [f"{least:.1f}–{least + 1 / BINS:.1f}", f"{points:,}", f"{confidence:.3f}", f"{right:.3f}"]
        for least, points, confidence, right in bins
    )
    table = markdown(["confidence", "points", "mean confidence", "share that is right"], lines)
    return f"{table}\n\nThe expected calibration error is {expected_error(bins):.3f}."


_TABLES: dict[str, Callable[[Any], str]] = {
    "records": _scores_table,
    "scenes": _scores_table,
    "live": _scores_table,
    "live-records": _scores_table,
    "calibration": _calibration_table,
}


def as_data(result: object) -> Any:
    return json.loads(json.dumps(result, default=asdict))


def shown(row: str, data: Any) -> str:
    return _TABLES.get(row, str)(data)


def page(path: Path) -> str:
    """A page of the manual, with its blocks made from the saved rows."""
    saved = json.loads(FILE.read_text())

    def block(match: re.Match[str]) -> str:
        start, row, end = match.groups()
        return f"{start}\n{shown(row, saved[row]['result'])}\n\n{end}" if row in saved else match[0]

    return BLOCK.sub(block, path.read_text(encoding="utf-8"))


def pages() -> list[Path]:
    return [path for path in ROOT.glob("docs/*.md") if BLOCK.search(path.read_text(encoding="utf-8"))]


def save(row: str, data: Any, setup: str) -> None:
    """Replaces one row in the file, and in the manual."""
    saved = json.loads(FILE.read_text()) if FILE.exists() else {}
    FILE.write_text(json.dumps(saved | {row: {"setup": setup, "result": data}}) + "\n")
    for path in pages():
        path.write_text(page(path), encoding="utf-8")
