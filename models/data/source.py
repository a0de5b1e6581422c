"""A recipe's `[data]` table for a folder of images and masks."""

import contextlib
import hashlib
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ..inference.preparation import TILE, Preparation
from ..inference.scales import Scale
from ..io.classes import IGNORE, ClassMap
from ..io.errors import naming
from .augmentation import Augmentation
from .dataset import Data, SegmentationDataset
from .folder import Location, Sample, fit_scales, read_folder
from .splits import Fold, cross_validation, recording_of
from .targets import crops_around_targets

_MOST_SHRINKING = 16
Share = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=1, le=10)]
Side = Annotated[int, Field(ge=1, le=1 << 14)]


@dataclass(frozen=True)
class FolderData(Data):
    """One fold of a folder. `folds` are all of them, over all groups."""

    test: SegmentationDataset
    folds: Sequence[Fold] = ()


def folder(
    path: Path | None = None,
    images: Path | None = None,
    masks: Path | None = None,
    classes: str | None = None,
    levels: str | None = None,
    nodata: float | None = None,
    recording: str | None = None,
    split: Literal["scenes", "random"] = "scenes",
    around_targets: bool = False,
    test_share: Annotated[float, Field(ge=0, le=0.5)] = 0.2,
    folds: Annotated[int, Field(ge=1, le=1000)] = 4,
    fold: PositiveInt = 1,
    group: str | None = None,
    seed: NonNegativeInt = 0,
    resize: Side | None = None,
    normalize: bool = False,
    crop: tuple[Side, Side] | None = None,
    on_target: Share = 0.5,
    on_clutter: Share = 0.0,
    turn: Annotated[float, Field(ge=0, le=180)] = 0.0,
    zoom: Factor = 1.0,
    gain: Factor = 1.0,
    flip: bool = False,
    noise: bool = False,
) -> FolderData:
    """Test images set aside, and one fold of the others. See also `Preparation` and `Augmentation`.

    Args:
        classes: the value-to-class mapping, as `ClassMap` prints it. By default it is inferred.
        levels: black and white, as `Scale` prints them, or "each" for each file's own full scale.
        recording: a regular expression for the part of a file's name that identifies its recording.
        split: "scenes" keeps a published split, and neighbouring names together. "random" does neither.
        around_targets: replace each image by crops around its labelled targets.
        group: train and validate on this subfolder alone. The split and the test images stay the same.
        seed: of the split and the augmentation.
    """
    location, stated = Location(path, images, masks), ClassMap.parse(classes) if classes else None
    scale = Scale.parse(levels) if levels and levels != "each" else None
    if (zoom != 1 or turn or on_clutter) and crop is None:
        raise ValueError("recipe: data.zoom, data.turn and data.on_clutter need data.crop")
    samples, mapping = read_folder(location, stated, nodata=nodata, published=split == "scenes")
    preparation = Preparation(
        None if levels else fit_scales(samples), nodata, normalize, resize=resize
    ).stating(scale)
    for sample in samples:
        if sample.levels:
            with naming(sample.image):
                preparation.scale_for(sample.storage, sample.levels)
    if around_targets:
        samples = list(crops_around_targets(samples, mapping))
    if group is not None and all(sample.group != group for sample in samples):
        raise ValueError(f"recipe: data.group = {group!r}, but {location} has no such group")
    if resize:
        _refuse_squashing(samples, resize)

    test, all_folds = cross_validation(
        samples, folds, test_share=test_share, recording=recording, neighbours=split == "scenes", seed=seed
    )
    if fold > len(all_folds):
        raise ValueError(f"recipe: data.fold = {fold}, but the split has {len(all_folds)} fold(s)")
    chosen = all_folds[fold - 1]
    train, validation = (
        [s for s in part if group in (None, s.group)] for part in (chosen.train, chosen.validation)
    )
    seen = train + validation
    height, width = (max((sample.shape[axis] for sample in seen), default=1) for axis in range(2))
    preparation = replace(preparation, window=(height, width) if resize else (TILE, TILE))
    augmentation = Augmentation(crop, on_target, on_clutter, turn, zoom, gain, flip, noise)
    return FolderData(
        train=SegmentationDataset(train, mapping, preparation, augmentation, seed),
        validation=SegmentationDataset(validation, mapping, preparation),
        test=SegmentationDataset(test, mapping, preparation),
        classes=mapping.names,
        ignore_index=IGNORE,
        metadata={
            **preparation.stored(),
            "classes": str(mapping),
            "around_targets": around_targets,
            "recording": recording,
            "recordings": sorted({recording_of(sample, recording) for sample in seen}) if recording else [],
            "images": [_digest(sample.image) for sample in seen],
            "masks": [_digest(sample.mask) for sample in seen],
        },
        folds=all_folds,
    )


def _refuse_squashing(samples: Sequence[Sample], side: int) -> None:
    usual = statistics.median_low(max(sample.shape) for sample in samples)
    if usual > _MOST_SHRINKING * side:
        raise ValueError(
            f"the images are about {usual} pixels long, and this recipe would squash them to {side}×{side}: "
            "for strips and large tiles use the recipe seabed-tiles, or crop them with study --crop-targets"
        )


def unseen(samples: Sequence[Sample], metadata: Mapping[str, Any]) -> list[Sample]:
    """The samples that the model with this metadata has not seen.

    An image counts as seen if it, or any image of its recording, was in training or validation.
    """
    images, recordings = set(metadata.get("images", ())), set(metadata.get("recordings", ()))

    def seen(sample: Sample) -> bool:
        with contextlib.suppress(ValueError):  # a name in another scheme is of another recording
            if recordings and recording_of(sample, metadata["recording"]) in recordings:
                return True
        return _digest(sample.image) in images

    return [sample for sample in samples if not seen(sample)]


def _digest(path: Path) -> str:
    digest = hashlib.blake2b(digest_size=8)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
