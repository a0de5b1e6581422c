"""A study's bar charts and its sheet of predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..data.dataset import SegmentationDataset
from ..inference.segmenter import Segmenter
from .overlay import class_colour, overlay
from .results import METRICS, Case, Result, by_case, defined, mean

SHEET_COLUMNS = 12
# Names are the user's, and a $ in one is no formula.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 9}


@matplotlib.rc_context(_STYLE)
def draw_chart(file: BinaryIO, results: Sequence[Result]) -> None:
    """A panel per class and metric. Bars are means, and dots are folds."""
    cases = by_case(results)
    classes = results[0].scores.classes[1:]
    tests = list(dict.fromkeys(result.test for result in results))
    models = list(dict.fromkeys((result.loss, result.train) for result in results))
    losses, trains = (list(dict.fromkeys(names)) for names in zip(*models, strict=True))
    styles: list[dict[str, Any]] = [
        {
            "facecolor": class_colour(1 + (trains.index(train) if len(trains) > 1 else losses.index(loss))),
            "hatch": ("", "///", "...", "xx", "--")[losses.index(loss) % 5 if len(trains) > 1 else 0],
            "edgecolor": "white",
        }
        for loss, train in models
    ]
    width = 0.84 / len(models)
    size = (max(9, 1 + 0.8 * len(tests) * len(models)), 1.2 + 2.2 * len(classes))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(classes), len(METRICS), sharex=True, sharey=True, squeeze=False)
    for name, row in zip(classes, panels, strict=True):
        for (metric, title), panel in zip(METRICS.items(), row, strict=True):
            for place, (loss, train) in enumerate(models):
                for column, test in enumerate(tests):
                    folds = defined(cases[Case(train, test, loss, name)][metric])
                    x = column + (place - (len(models) - 1) / 2) * width
                    panel.bar(x, mean(folds) or 0, width, **styles[place])
                    panel.plot([x] * len(folds), folds, "k.", markersize=3)
            panel.set(title=f"{name}: {title}", ylim=(0, 1), axisbelow=True)
            panel.set_xticks(range(len(tests)), [f"tested on {test}" for test in tests])
            panel.grid(axis="y", color="0.9")
            panel.spines[["top", "right"]].set_visible(False)
    legend = [
        Patch(label=f"{loss}, trained on {train}", **style)
        for (loss, train), style in zip(models, styles, strict=True)
    ]
    figure.legend(handles=legend, loc="outside lower center", ncols=min(3, len(models)), frameon=False)
    figure.savefig(file, format="png", dpi=130)


@matplotlib.rc_context(_STYLE)
def draw_sheet(file: BinaryIO, tests: Mapping[str, SegmentationDataset], runs: Mapping[str, Path]) -> None:
    """Evenly spaced test images as columns. The rows are the image, its labels and each run's prediction."""
    per_group = max(2, SHEET_COLUMNS // len(tests))
    samples = [
        test.samples[index]
        for test in tests.values()
        for index in np.linspace(0, len(test) - 1, min(per_group, len(test)), dtype=int)
    ]
    classes = next(iter(tests.values())).classes
    labels = [sample.labels(classes) for sample in samples]
    rows = {"image": [np.zeros_like(mask) for mask in labels], "labels": labels}
    for name, run in runs.items():
        segmenter = Segmenter(run)
        images = [segmenter.open(sample.image, sample.window) for sample in samples]
        rows[name] = segmenter.segment(images)

    figure = Figure(figsize=(1 + 1.3 * len(samples), 0.8 + 1.3 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), len(samples), squeeze=False)
    for (name, masks), row in zip(rows.items(), panels, strict=True):
        row[0].set_ylabel(name)
        for image, mask, panel in zip(images, masks, row, strict=True):
            bands, palette = overlay(image, mask, len(classes))
            panel.imshow(palette[np.concatenate(list(bands))])
            panel.set(xticks=[], yticks=[], frame_on=False)
    for sample, panel in zip(samples, panels[0], strict=True):
        panel.set_title(sample.group)
    legend = [Patch(color=class_colour(index), label=name) for index, name in enumerate(classes.names)][1:]
    figure.legend(handles=legend, loc="outside lower center", ncols=min(6, len(legend)), frameon=False)
    figure.savefig(file, format="png", dpi=110)
