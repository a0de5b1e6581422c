"""The simulators as PyTorch data sets of (image, mask): float32 and uint8, both (1, H, W)."""

import torch
from torch import Tensor
from torch.utils.data import Dataset

from .paper import PaperRecords


class PaperDataset(Dataset):
    """`PaperRecords`, with images scaled to 0-1."""

    def __init__(self, name: str, split: str, *, seed: int = 0, crop: tuple[int, int] | None = None) -> None:
        self.records = PaperRecords(name, split, seed, crop)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image, label = self.records[index]
        return torch.from_numpy(image)[None] / 255, torch.from_numpy(label)[None].byte()
