"""The simulators as PyTorch data sets."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor
from torch.utils.data import Dataset

from ..inference.normal_scores import level_scores
from ..inference.record_planes import level_planes, record_planes
from ..simulate.paper import (
    COLUMNS,
    PAPER_SETS,
    SPLITS,
    PaperRecords,
    render,
    target_columns,
    window_on_target,
)
from ..simulate.scenes import KINDS, Scene, simulate_scene
from ..simulate.scenes.draws import log_uniform, one_of
from .track_maps import cropped, track_maps

# Shares of the crops.
_PAPER_SHARE, _OTHER_GAIN = 0.13, 0.2
_LOST_IS_BLACK = 0.4  # pictures have no NaN

_TARGET_COLUMNS = 13  # around a track, which are not background
_MOST_DILUTION = 16  # a record's background against its crop's


class PaperDataset(Dataset):
    """`PaperRecords`, as (1, H, W) images scaled to 0-1 and uint8 masks."""

    def __init__(self, name: str, split: str, *, seed: int = 0, crop: tuple[int, int] | None = None) -> None:
        self.records = PaperRecords(name, split, seed, crop)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, label = self.records[index]
        return torch.from_numpy(image)[None] / 255, torch.from_numpy(label)[None].byte()


def paper_scene(rng: np.random.Generator, height: int, width: int) -> Scene:
    cases = PAPER_SETS["composite"].cases
    case, columns = cases[rng.integers(len(cases))], target_columns(rng)
    window = window_on_target(rng, columns, height, width)
    image, _ = render(rng, columns, case, window)
    paths = (columns[:, window.top : window.top + height] - window.left) % COLUMNS
    return Scene(image.astype(np.float32), paths, np.ones(paths.shape, bool)).in_view()


def _planes_as_crop(rng: np.random.Generator, scene: Scene) -> np.ndarray:
    """`record_planes`, had the scene been part of a record that is emptier, and may be louder or quieter."""
    valid = np.isfinite(scene.image)
    near_target = maximum_filter1d(scene.label, _TARGET_COLUMNS)
    _, levels = np.unique(scene.image[valid], return_inverse=True)
    ranks = level_scores(np.bincount(levels, np.where(near_target, 1, _MOST_DILUTION ** rng.random())[valid]))
    if rng.random() < _OTHER_GAIN:
        squeeze = rng.uniform(0.2, 1)
        ranks = ranks * squeeze + rng.uniform(-1.5, 1.5) * (1 - squeeze)
    planes = np.stack([np.zeros(valid.shape, np.float32), *level_planes(scene.image)])
    planes[0][valid] = ranks[levels]
    planes[2] *= log_uniform(rng, 1, 0.05, skew=3)
    return planes


@dataclass(frozen=True)
class SceneDataset(Dataset):
    """Crops of simulated scenes, and some of the paper's records, as the tracker reads them.

    With `motion`, items are `record_planes` and `track_maps`; without, normal scores and a mask.
    """

    split: str
    size: int
    seed: int = 0
    crop: tuple[int, int] = (192, 128)
    motion: bool = False

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        if not 0 <= index < self.size:
            raise IndexError(index)
        stream = (len(PAPER_SETS), SPLITS.index(self.split), index)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=stream))
        kind = "paper" if rng.random() < _PAPER_SHARE else one_of(rng, KINDS)
        if kind == "paper":
            scene = paper_scene(rng, *self.crop)
        else:
            scene = simulate_scene(rng, *self.crop, kind=kind, any_width=True)
        if rng.random() < _LOST_IS_BLACK:
            black = np.fmin.reduce(scene.image, None, initial=np.finfo(np.float32).max)
            scene = scene._replace(image=np.nan_to_num(scene.image, nan=black))
        # A beamformer's scene is a whole view; the others are windows on a wider one.
        planes = record_planes(scene.image) if kind == "beamformed" else _planes_as_crop(rng, scene)
        image, maps = cropped(rng, planes, track_maps(scene), self.crop, scene.wrap)
        return (image, maps) if self.motion else (image[:1], (maps[:1] >= 0.5).byte() * maps[1].byte())
