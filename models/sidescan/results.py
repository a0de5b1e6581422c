"""A study's scores and split as tables."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from rich.table import Column, Table
from rich.text import Text

from ..data.folder import Sample
from ..data.splits import recording_of
from ..training.detection import RATES
from ..training.metrics import Scores
from .tables import write_csv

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


Cases = dict[Case, dict[str, list[float | None]]]


def by_case(results: Sequence[Result]) -> Cases:
    """Each metric's value in each fold. None is 0/0, as recall is for a class that no test image holds."""
    return _by_case(((result, result.scores.as_dict()) for result in results), METRICS)


def _detection_by_case(results: Sequence[Result]) -> Cases:
    return _by_case(
        ((each, each.scores.contacts.as_dict()) for each in results if each.scores.contacts), RATES
    )


def _by_case(
    scored: Iterable[tuple[Result, Mapping[str, Mapping[str, float | None]]]], metrics: Iterable[str]
) -> Cases:
    cases: Cases = defaultdict(lambda: defaultdict(list))
    for result, classes in scored:
        for name, values in classes.items():
            for metric in metrics:
                cases[Case(*result[:3], name)][metric].append(values[metric])
    return dict(cases)


def defined(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def mean(values: Iterable[float | None]) -> float | None:
    return statistics.fmean(known) if (known := defined(values)) else None


def write_results(file: BinaryIO, results: Sequence[Result]) -> None:
    _write_folds(file, by_case(results), METRICS)


def write_detection(file: BinaryIO, results: Sequence[Result]) -> None:
    _write_folds(file, _detection_by_case(results), RATES)


def _write_folds(file: BinaryIO, cases: Cases, names: Iterable[str]) -> None:
    rows = []
    for case, metrics in cases.items():
        folds = [*enumerate(zip(*metrics.values(), strict=True), 1), ("mean", map(mean, metrics.values()))]
        for fold, values in folds:
            cells = ["" if value is None else f"{value:.4f}" for value in values]
            rows.append([*case[:3], str(fold), case.class_name, *cells])
    write_csv(file, ["train", "test", "loss", "fold", "class", *names], rows)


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
    write_csv(file, ["group", "image", "recording", "part"], dict.fromkeys(rows))


def summary_table(results: Sequence[Result]) -> Table:
    table = _table("Means over folds", *METRICS.values(), "IoU range")
    for case, metrics in by_case(results).items():
        if case.class_name != results[0].scores.classes[0]:
            ious = defined(metrics["iou"])
            spread = f"{min(ious):.2f}–{max(ious):.2f}" if ious else "-"
            table.add_row(*map(Text, case), *_means(metrics), spread)
    return table


def detection_table(results: Sequence[Result]) -> Table:
    table = _table("Contacts", *RATES.values())
    for case, rates in _detection_by_case(results).items():
        table.add_row(*map(Text, case), *_means(rates))
    return table


def _table(title: str, *metrics: str) -> Table:
    columns = (Column(header, overflow="fold") for header in ("train", "test", "loss", "class", *metrics))
    return Table(*columns, title=title, box=None, pad_edge=False)


def _means(metrics: Mapping[str, list[float | None]]) -> list[str]:
    return ["-" if value is None else f"{value:.3f}" for value in map(mean, metrics.values())]
