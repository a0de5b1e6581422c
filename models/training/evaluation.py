"""A run's scores on images that it has not seen."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import reduce
from rich.console import Console
from torch import nn

from ..data.dataset import Data
from ..data.folder import Location, Sample, read_folder
from ..data.source import unseen
from ..data.targets import crops_around_targets
from ..inference.segmenter import Segmenter
from ..io.classes import IGNORE, ClassMap
from ..networks.checkpoint import load_checkpoint
from .detection import ContactScores, count_contacts
from .metrics import Scores, confusion_matrix
from .ranks import from_main, this_rank
from .recipe import LOCATIONS
from .report import progress_bar
from .scoring import score
from .sources import first, load_data


def evaluate(
    run: str | Path,
    data: Data | str | Path | None = None,
    *,
    images: str | Path | None = None,
    masks: str | Path | None = None,
    network: nn.Module | None = None,
    limit: int | None = None,
    classes: str | None = None,
    levels: str | None = None,
    nodata: float | None = None,
    everything: bool = False,
    min_confidence: float | None = None,
) -> Scores:
    """Score a run's best checkpoint. For a folder, the scores are those of the masks that `segment` writes.

    Args:
        data: a folder of images and masks, or a `Data`, whose test set is used. Default: the run's test set.
        images, masks: two folders, in place of `data`.
        network: the module to load the weights into, if the run trained one that was made in Python.
        limit: score only this many images, the first ones.
        classes, levels, nodata: a folder's mask values and pixel values, where they differ from training's.
        everything: also score the images that the run was trained or validated on, or that a published split
            does not hold for test.
        min_confidence: the least confidence of a contact, in place of the recipe's.
    """
    checkpoint = from_main(lambda: load_checkpoint(run))
    config, table = checkpoint.config, dict[str, Any]()
    places: list[Any] = [data, images, masks]
    if all(place is None for place in places):
        if (table := config.get("recipe", {}).get("data")) is None:
            raise ValueError(f"{run} does not say where its data came from: give --data DIR")
        places = [table.get(key) for key in LOCATIONS if table.get("source") != "records"]
        data = None if any(places) else load_data(table)
    if isinstance(data, Data):
        _check(config, data.classes, len(samples := first(data.test, limit)))
        with _progress(len(samples)) as advance:
            return score(checkpoint.network(network).to(this_rank().device), samples, data, on_images=advance)

    segmenter = Segmenter(
        checkpoint,
        network=network,
        levels=levels,
        nodata=nodata,
        min_confidence=min_confidence,
        device=this_rank().device,
    )
    location = Location(*(None if place is None else Path(place) for place in places))
    found, mapping = read_folder(
        location,
        ClassMap.parse(classes) if classes else segmenter.classes,
        nodata=segmenter.preparation.nodata,
        other_values=not classes,
        published=table.get("split") != "random",
    )
    if config["data"].get("around_targets"):
        found = list(crops_around_targets(found, mapping))
    if (group := table.get("group")) is not None and len({sample.group for sample in found}) > 1:
        found = [sample for sample in found if sample.group == str(group)]
    chosen = found if everything else _test_set(found, config["data"], location)
    _check(config, mapping.names, len(chosen))
    return replace(score_masks(segmenter, chosen[:limit], mapping), left_out=len(found) - len(chosen))


def _test_set(samples: Sequence[Sample], metadata: Mapping[str, Any], location: Location) -> list[Sample]:
    chosen = unseen([sample for sample in samples if sample.part == "test"] or samples, metadata)
    if not chosen:
        raise ValueError(
            f"the model was trained or validated on all of {location}: --all scores it regardless"
        )
    return chosen


def _check(config: Mapping[str, Any], classes: Sequence[str], images: int) -> None:
    if len(classes) != len(config["classes"]):
        raise ValueError(f"the data has the classes {list(classes)}, but the model has {config['classes']}")
    if set(classes) == set(config["classes"]) and list(classes) != config["classes"]:
        raise ValueError(f"the classes must be in the model's order: {', '.join(config['classes'])}")
    if not images:
        raise ValueError("there are no test images")


@contextlib.contextmanager
def _progress(images: int) -> Iterator[Callable[[int], None]]:
    rank = this_rank()
    with progress_bar(Console(stderr=True, quiet=not rank.is_main_process)) as bar:
        task = bar.add_task("scoring", total=images)
        yield lambda count: bar.advance(task, count * rank.num_processes)


def score_masks(segmenter: Segmenter, samples: Sequence[Sample], classes: ClassMap) -> Scores:
    """The scores of the masks and contacts that `segment` would write."""
    rank = this_rank()
    share = samples[rank.process_index :: rank.num_processes]
    opened = ((sample, segmenter.open(sample.image, sample.window)) for sample in share)
    confusion = torch.zeros(len(classes), len(classes), dtype=torch.int64)
    counts = np.zeros((len(classes), 3), np.int64)
    with _progress(len(samples)) as advance:
        for (sample, image), prediction in segmenter.stream(opened, lambda item: item[1]):
            labels, predicted = sample.labels(classes), prediction.labels
            for band in image.raster.bands():
                labels[band][predicted[band] == IGNORE] = IGNORE
                found, true = (torch.from_numpy(each[band]) for each in (predicted, labels))
                confusion += confusion_matrix(found, true, len(classes), IGNORE)
                predicted[band][labels[band] == IGNORE] = IGNORE  # a contact there is neither right nor wrong
            counts += count_contacts(prediction, labels, classes.names, segmenter.min_confidence)
            advance(1)
    confusion, totals = reduce([confusion.to(rank.device), torch.from_numpy(counts).to(rank.device)], "sum")
    contacts = ContactScores(classes.names, totals.cpu().numpy(), len(samples), segmenter.min_confidence)
    return Scores(classes.names, confusion.cpu(), len(samples), contacts=contacts)
