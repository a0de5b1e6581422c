"""The data that recipes can name. A function's arguments are the keys of the `[data]` table."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from ..btr.datasets import PaperDataset, WideDataset
from ..data.classes import ClassMap
from ..data.dataset import SegmentationDataset
from ..data.folder import Sample, read_folder
from ..data.splits import recording_of, split
from .data import Data

Size = tuple[PositiveInt, PositiveInt]


def btr(
    dataset: str = "composite",
    crop: Size | None = None,
    validation_crop: Size | None = None,
    seed: NonNegativeInt = 0,
) -> Data:
    """One of the BTR paper's data sets, simulated on the fly. Test records are always whole."""
    return Data(
        PaperDataset(dataset, "train", seed=seed, crop=crop),
        PaperDataset(dataset, "validation", seed=seed, crop=validation_crop),
        PaperDataset(dataset, "test", seed=seed),
    )


def wide(crop: Size = (192, 128), seed: NonNegativeInt = 0) -> Data:
    """The wide simulation of bearing-time records that the shipped tracker learns from."""
    sizes = {"train": 2_000_000, "validation": 300, "test": 1_000}
    splits = (WideDataset(split, size, seed=seed, crop=crop) for split, size in sizes.items())
    return Data(*splits, metadata={"input": "normal scores"})


def folder(
    path: Path | None = None,
    classes: str | None = None,
    recording: str | None = None,
    validation_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.2,
    test_share: Annotated[float, Field(ge=0, le=0.5)] = 0.2,
    resize: PositiveInt | None = None,
    crop: Size | None = None,
    on_target: Annotated[float, Field(ge=0, le=1)] = 0.5,
    flip: bool = False,
    noise: bool = False,
    seed: NonNegativeInt = 0,
) -> Data:
    """A folder of images and masks, split into training, validation and test sets."""
    if path is None:
        raise ValueError("this recipe trains on a folder of images and masks: give --data DIR")
    samples, class_map = read_folder(path, ClassMap.parse(classes) if classes else None)
    shares = [1 - validation_share - test_share, validation_share, test_share]
    train, validation, *test = split(samples, list(filter(None, shares)), recording=recording, seed=seed)
    augmentation = {"crop": crop, "on_target": on_target, "flip": flip, "noise": noise, "seed": seed}
    data = folder_data(train, validation, class_map, recording=recording, resize=resize, **augmentation)
    return dataclasses.replace(
        data, test=SegmentationDataset(test[0] if test else [], class_map, resize=resize)
    )


def folder_data(
    train: Sequence[Sample],
    validation: Sequence[Sample],
    classes: ClassMap,
    *,
    recording: str | None = None,
    resize: int | None = None,
    **augmentation: Any,
) -> Data:
    """Data from samples that are already split. `augmentation` goes to the training set."""
    seen = [*train, *validation]
    return Data(
        SegmentationDataset(train, classes, resize=resize, **augmentation),
        SegmentationDataset(validation, classes, resize=resize),
        classes=classes.names,
        metadata={
            "classes": str(classes),
            "resize": resize,
            "crop": augmentation.get("crop"),
            "recording": recording,
            "recordings": sorted({recording_of(sample, recording) for sample in seen}) if recording else [],
            "images": [_digest(sample.image) for sample in seen],
            "masks": [_digest(sample.mask) for sample in seen],
        },
    )


def unseen_images(
    path: Path, metadata: Mapping[str, Any], *, classes: str | None = None, everything: bool = False
) -> tuple[SegmentationDataset, int]:
    """The images under `path` that the model with this metadata has not seen, and how many it has.

    An image counts as seen if it, or any image of its recording, was in training or validation.
    """
    classes = classes or metadata.get("classes")
    samples, class_map = read_folder(path, ClassMap.parse(classes) if classes else None)
    images, recordings = set(metadata.get("images", ())), set(metadata.get("recordings", ()))

    def seen(sample: Sample) -> bool:
        with contextlib.suppress(ValueError):  # a name in another scheme is of another recording
            if recordings and recording_of(sample, metadata["recording"]) in recordings:
                return True
        return _digest(sample.image) in images

    unseen = [sample for sample in samples if everything or not seen(sample)]
    if not unseen:
        raise ValueError(f"the model was trained or validated on all of {path}: --all scores it regardless")
    return SegmentationDataset(unseen, class_map, resize=metadata.get("resize")), len(samples) - len(unseen)


def _digest(path: Path) -> str:
    return hashlib.blake2b(path.read_bytes(), digest_size=8).hexdigest()
