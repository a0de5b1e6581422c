"""The simulators as PyTorch data sets of (image, mask): float32 and uint8, both (1, H, W)."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..inference.normal_scores import level_scores
from ..simulate.paper import (
    COLUMNS,
    PAPER_SETS,
    SPLITS,
    PaperRecords,
    render,
    target_columns,
    window_on_target,
)
from ..simulate.wide import Scene, simulate_scene

_PAPER_SHARE = 0.15


class PaperDataset(Dataset):
    """`PaperRecords`, with images scaled to 0-1."""

    def __init__(self, name: str, split: str, *, seed: int = 0, crop: tuple[int, int] | None = None) -> None:
        self.records = PaperRecords(name, split, seed, crop)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, label = self.records[index]
        return torch.from_numpy(image)[None] / 255, torch.from_numpy(label)[None].byte()


def _paper_scene(rng: np.random.Generator, height: int, width: int) -> Scene:
    cases = PAPER_SETS["composite"].cases
    case, columns = cases[rng.integers(len(cases))], target_columns(rng)
    window = window_on_target(rng, columns, height, width)
    image, _ = render(rng, columns, case, window)
    empty, _ = render(rng, columns[:0], case, window)
    paths = (columns[:, window.top : window.top + height] - window.left) % COLUMNS
    return Scene(image, empty, np.zeros(image.shape, bool), np.where(paths < width, paths, np.nan))


class WideDataset(Dataset):
    """Crops of the wide simulation, and some of the paper's, as the normal scores that the tracker reads."""

    def __init__(self, split: str, size: int, *, seed: int = 0, crop: tuple[int, int] = (192, 128)) -> None:
        self.stream = (len(PAPER_SETS), SPLITS.index(split))
        self.size, self.seed, self.crop = size, seed, crop

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        if not 0 <= index < self.size:
            raise IndexError(index)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(*self.stream, index)))
        scene = (_paper_scene if rng.random() < _PAPER_SHARE else simulate_scene)(rng, *self.crop)
        image, blank = scene.image, scene.lost
        if rng.random() < 0.4:  # pictures have no NaN, so they show lost data as black
            image, blank = np.where(blank, np.uint8(0), image), np.zeros_like(blank)
        # A crop is ranked with the rest of its record, which is emptier and may be louder or quieter.
        counts = np.bincount(image.ravel(), minlength=256)
        counts += int(16 ** rng.random() - 1) * np.bincount(scene.empty.ravel(), minlength=256)
        scores = level_scores(counts)[image]
        if rng.random() < 0.2:
            squeeze = rng.uniform(0.2, 1)
            scores = scores * squeeze + rng.uniform(-1.5, 1.5) * (1 - squeeze)
        scores[blank] = 0
        return torch.from_numpy(scores)[None], torch.from_numpy(scene.label)[None].byte()
