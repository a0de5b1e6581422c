"""The data that recipes can name. A function's arguments are the keys of the `[data]` table."""

from pydantic import NonNegativeInt, PositiveInt

from ..btr.datasets import PaperDataset, WideDataset
from ..btr.normalise import NORMAL_SCORES
from .data import Data, first

Size = tuple[PositiveInt, PositiveInt]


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


def wide(crop: Size = (192, 128), seed: NonNegativeInt = 0) -> Data:
    """The wide simulation of bearing-time records that the shipped tracker learns from."""
    sizes = {"train": 2_000_000, "validation": 300, "test": 1_000}
    train, validation, test = (
        WideDataset(split, size, seed=seed, crop=crop) for split, size in sizes.items()
    )
    return Data(train, validation, test, metadata={"input": NORMAL_SCORES})
