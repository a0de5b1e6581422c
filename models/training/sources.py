"""The data that recipes can name. A function's arguments are the keys of the `[data]` table."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch.utils.data import Subset

from ..data.dataset import Data, Samples
from ..data.labelled_records import MixedDataset, read_scenes, split_in_time
from ..data.simulated import PaperDataset, SceneDataset
from ..data.source import folder
from ..inference.preparation import Preparation
from .recipe import checked_arguments

Size = tuple[PositiveInt, PositiveInt]
_MIXED_VALIDATION = 120  # crops


def first(samples: Samples, count: int | None) -> Samples:
    """At most `count` samples, or all of them for None."""
    return Subset(samples, range(len(samples))[:count])  # type: ignore[arg-type]


def btr(
    dataset: str = "composite",
    crop: Size | None = None,
    validation_crop: Size | None = None,
    validation_records: PositiveInt | None = None,
    test_records: PositiveInt | None = None,
    seed: NonNegativeInt = 0,
) -> Data:
    """One of the BTR paper's data sets, simulated on the fly. Test records are always whole.

    `validation_records` and `test_records` keep only the first so many. The nine cases take turns.
    """
    return Data(
        PaperDataset(dataset, "train", seed=seed, crop=crop),
        first(PaperDataset(dataset, "validation", seed=seed, crop=validation_crop), validation_records),
        first(PaperDataset(dataset, "test", seed=seed), test_records),
    )


def wide(crop: Size = (192, 128), seed: NonNegativeInt = 0, motion: bool = False) -> Data:
    """The simulated scenes that the shipped tracker learns from. A motion-tracker network needs `motion`."""
    sizes = {"train": 2_000_000, "validation": 300, "test": 1_000}
    train, validation, test = (SceneDataset(split, size, seed, crop, motion) for split, size in sizes.items())
    return Data(train, validation, test, metadata=Preparation(ranks=True).stored(), motion=motion)


def records(
    path: Path | None = None,
    bearings: tuple[float, float] | None = None,
    seconds_per_row: PositiveFloat | None = None,
    crop: Size = (160, 128),
    seed: NonNegativeInt = 0,
) -> Data:
    """Records with their true tracks, half and half with the simulation. Axes are as for `track`."""
    if path is None:
        raise ValueError("this recipe needs a folder of records with their truth: give --data DIR")
    simulated = wide(crop, seed, motion=True)
    train, validation = split_in_time(read_scenes(path, bearings, seconds_per_row))
    return replace(
        simulated,
        train=MixedDataset(train, simulated.train, crop, seed),
        validation=MixedDataset(validation, first(simulated.validation, _MIXED_VALIDATION), crop, seed),
    )


SOURCES: dict[str, Callable[..., Data]] = {"btr": btr, "folder": folder, "records": records, "wide": wide}


def load_data(table: Mapping[str, Any]) -> Data:
    """The data that a recipe's `[data]` table describes."""
    options = dict(table)
    name = options.pop("source", "folder")
    if str(name) not in SOURCES:
        raise ValueError(f"recipe: data.source must be one of {', '.join(SOURCES)}, not {name!r}")
    return SOURCES[name](**checked_arguments(SOURCES[name], options, "data"))
