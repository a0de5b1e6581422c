"""The data that recipes can name. A function's arguments are the keys of the `[data]` table."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import NonNegativeInt, PositiveInt
from torch.utils.data import Subset

from ..data.dataset import Data, Samples
from ..data.simulated import PaperDataset, SceneDataset
from ..data.source import folder
from ..inference.preparation import Preparation
from .recipe import checked_arguments

Size = tuple[PositiveInt, PositiveInt]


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


SOURCES: dict[str, Callable[..., Data]] = {"btr": btr, "folder": folder, "wide": wide}


def load_data(table: Mapping[str, Any]) -> Data:
    """The data that a recipe's `[data]` table describes."""
    options = dict(table)
    name = options.pop("source", "folder")
    if str(name) not in SOURCES:
        raise ValueError(f"recipe: data.source must be one of {', '.join(SOURCES)}, not {name!r}")
    return SOURCES[name](**checked_arguments(SOURCES[name], options, "data"))
