"""A study's scores and split as tables."""

import csv
import io
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple

from rich.table import Column, Table
from rich.text import Text

from ..data.folder import Sample
from ..data.splits import recording_of
from ..training.metrics import Scores

METRICS = {"precision": "precision", "recall": "recall", "iou": "IoU"}


class Result(NamedTuple):
    train: str
    test: str
    loss: str
    fold: int
    scores: Scores


class Case(NamedTuple):
    train: str
    test: str
    loss: str
    class_name: str


def by_case(results: Sequence[Result]) -> dict[Case, dict[str, list[float | None]]]:
    """Each metric's value in each fold. None is 0/0, as recall is for a class that no test image holds."""
    cases: dict[Case, dict[str, list[float | None]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        for name, values in result.scores.as_dict().items():
            for metric in METRICS:
                cases[Case(*result[:3], name)][metric].append(values[metric])
    return dict(cases)


def defined(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def mean(values: Iterable[float | None]) -> float | None:
    return statistics.fmean(known) if (known := defined(values)) else None


def write_results(file: BinaryIO, results: Sequence[Result]) -> None:
    rows = []
    for case, metrics in by_case(results).items():
        folds = [*enumerate(zip(*metrics.values(), strict=True), 1), ("mean", map(mean, metrics.values()))]
        for fold, values in folds:
            cells = ["" if value is None else f"{value:.4f}" for value in values]
            rows.append([*case[:3], str(fold), case.class_name, *cells])
    _write_csv(file, ["train", "test", "loss", "fold", "class", *METRICS], rows)


def write_split(
    file: BinaryIO, test: Sequence[Sample], folds: Sequence[Sequence[Sample]], recording: str | None
) -> None:
    """Which images are for test, and in which fold each of the others validates."""
    parts = {"test": test} | {f"fold{number}": samples for number, samples in enumerate(folds, 1)}
    rows = (
        (sample.group, sample.image.name, recording_of(sample, recording) if recording else "", part)
        for part, samples in parts.items()
        for sample in samples
    )
    _write_csv(file, ["group", "image", "recording", "part"], dict.fromkeys(rows))


def summary_table(results: Sequence[Result]) -> Table:
    headers = ("train", "test", "loss", "class", *METRICS.values(), "IoU range")
    columns = (Column(header, overflow="fold") for header in headers)
    table = Table(*columns, title="Means over folds", box=None, pad_edge=False)
    for case, metrics in by_case(results).items():
        if case.class_name != results[0].scores.classes[0]:
            means = ["-" if value is None else f"{value:.3f}" for value in map(mean, metrics.values())]
            ious = defined(metrics["iou"])
            table.add_row(*map(Text, case), *means, f"{min(ious):.2f}–{max(ious):.2f}" if ious else "-")
    return table


def _write_csv(file: BinaryIO, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    csv.writer(text := io.StringIO()).writerows([header, *(map(_as_text, row) for row in rows)])
    file.write(text.getvalue().encode(errors="backslashreplace"))


def _as_text(cell: str) -> str:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
