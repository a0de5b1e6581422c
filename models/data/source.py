"""A recipe's `[data]` table for a folder of images and masks."""

import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from ..training.data import Data
from .augmentation import Augmentation
from .classes import ClassMap
from .dataset import Preparation, SegmentationDataset
from .folder import Sample, read_folder
from .splits import cross_validation, recording_of
from .targets import crops_around_targets

FOLDS = 4
Share = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=1, le=10)]


def folder(
    path: Path | None = None,
    classes: str | None = None,
    recording: str | None = None,
    around_targets: bool = False,
    test_share: Annotated[float, Field(ge=0, le=0.5)] = 0.2,
    folds: PositiveInt = FOLDS,
    fold: PositiveInt = 1,
    group: str | None = None,
    seed: NonNegativeInt = 0,
    resize: PositiveInt | None = None,
    normalize: bool = False,
    crop: tuple[PositiveInt, PositiveInt] | None = None,
    on_target: Share = 0.5,
    on_clutter: Share = 0.0,
    turn: Annotated[float, Field(ge=0, le=180)] = 0.0,
    zoom: Factor = 1.0,
    gain: Factor = 1.0,
    flip: bool = False,
    noise: bool = False,
) -> Data:
    """Test images set aside, and one fold of the others. See also `Preparation` and `Augmentation`.

    Args:
        classes: the value-to-class mapping, as `ClassMap` prints it. By default it is inferred.
        recording: a regular expression for the part of a file's name that identifies its recording.
        around_targets: replace each image by crops around its labelled targets.
        group: train and validate on this subfolder alone. The split and the test images stay the same.
        seed: of the split and the augmentation.
    """
    if path is None:
        raise ValueError("this recipe trains on a folder of images and masks: give --data DIR")
    if fold > folds:
        raise ValueError(f"recipe: data.fold = {fold}, but there are only {folds} folds")
    if (zoom != 1 or turn or on_clutter) and crop is None:
        raise ValueError("recipe: data.zoom, data.turn and data.on_clutter need data.crop")
    samples, mapping = read_folder(path, ClassMap.parse(classes) if classes else None)
    if around_targets:
        samples = list(crops_around_targets(samples, mapping))
    if group is not None and all(sample.group != group for sample in samples):
        raise ValueError(f"recipe: data.group = {group!r}, but {path} has no such group")
    test, all_folds = cross_validation(samples, folds, test_share=test_share, recording=recording, seed=seed)
    chosen = all_folds[fold - 1]
    train, validation = (
        [s for s in part if group in (None, s.group)] for part in (chosen.train, chosen.validation)
    )
    preparation = Preparation(resize, normalize)
    augmentation = Augmentation(crop, on_target, on_clutter, turn, zoom, gain, flip, noise)
    seen = train + validation
    return Data(
        train=SegmentationDataset(train, mapping, preparation, augmentation, seed),
        validation=SegmentationDataset(validation, mapping, preparation),
        test=SegmentationDataset(test, mapping, preparation),
        classes=mapping.names,
        metadata={
            "classes": str(mapping),
            "preparation": asdict(preparation),
            "largest_image": [max(sides) for sides in zip(*(sample.shape for sample in seen), strict=True)],
            "around_targets": around_targets,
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
    stated = classes or metadata.get("classes")
    samples, mapping = read_folder(
        path, ClassMap.parse(stated) if stated else None, other_encodings=not classes
    )
    if metadata.get("around_targets"):
        samples = list(crops_around_targets(samples, mapping))
    images, recordings = set(metadata.get("images", ())), set(metadata.get("recordings", ()))

    def seen(sample: Sample) -> bool:
        with contextlib.suppress(ValueError):  # a name in another scheme is of another recording
            if recordings and recording_of(sample, metadata["recording"]) in recordings:
                return True
        return _digest(sample.image) in images

    unseen = [sample for sample in samples if everything or not seen(sample)]
    if not unseen:
        raise ValueError(f"the model was trained or validated on all of {path}: --all scores it regardless")
    preparation = Preparation(**metadata.get("preparation", {}))
    return SegmentationDataset(unseen, mapping, preparation), len(samples) - len(unseen)


def _digest(path: Path) -> str:
    return hashlib.blake2b(path.read_bytes(), digest_size=8).hexdigest()
