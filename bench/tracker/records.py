"""Records with true tracks, from a data folder. Each is scored by its own tolerances."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from btrkernels.models.io.tracks.reading import read_points
from btrkernels.models.tracking.scoring import Points, Score, score

from .case import Case, Tracker
from .results import Scores

TOWED_ARRAY_SECONDS = 5
UNANNOTATED_COLUMNS = [21, 22, 23, 35, 36, 37]  # two lines of constant bearing in the towed-array record


def described(record: Path) -> Case:
    """NAME.npy, with NAME.json and NAME.truth.csv beside it."""
    image, facts = np.load(record), json.loads(record.with_suffix(".json").read_text())
    stated, step = np.array(facts["bearings"], float), facts["seconds_per_row"]
    bearings = np.linspace(stated[0], stated[1], image.shape[1]) if len(stated) == 2 else stated
    true = read_points(record.with_suffix(".truth.csv"))
    rule = partial(
        score, true=true, degrees=facts["degrees"], seconds=facts["rows"] * step, seconds_per_row=step
    )
    return Case(image, bearings, step, rule)


def _cells(points: Points, shape: tuple[int, ...]) -> Points:
    """One point for each annotated cell of 5 s × 1° that has any."""
    cells = np.floor([points.time_s / TOWED_ARRAY_SECONDS, points.bearing_deg])
    (rows, columns), first = np.unique(cells, axis=1, return_index=True)
    kept = (rows < shape[0]) & (columns < shape[1]) & ~np.isin(columns, UNANNOTATED_COLUMNS)
    return Points.of(points.track[first], rows * TOWED_ARRAY_SECONDS, columns + 0.5)[kept]


def towed_array(folder: Path) -> Case:
    image = np.load(folder / "record.npy")
    true = _cells(read_points(folder / "annotations.csv"), image.shape)

    def rule(found: Points) -> Score:
        return score(
            _cells(found, image.shape),
            true,
            degrees=2,
            seconds=3 * TOWED_ARRAY_SECONDS,
            seconds_per_row=TOWED_ARRAY_SECONDS,
        )

    return Case(image, np.arange(image.shape[1]) + 0.5, TOWED_ARRAY_SECONDS, rule)


def cases(data: Path) -> Iterator[tuple[str, Case]]:
    for record in sorted(data.glob("records/*.npy")):
        yield record.stem, described(record)
    yield "towed-array", towed_array(data / "towed-array")


def record_scores(trackers: Mapping[str, Tracker], data: Path) -> Scores:
    return {
        record: {name: case.score(tracker(case)) for name, tracker in trackers.items()}
        for record, case in cases(data)
    }
