"""Simulated images as data folders."""

import os
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from ..io.output import check_empty, written
from .paper import PaperRecords
from .sidescan import simulate_crop


def _write_pair(folder: Path, name: str, image: np.ndarray, mask: np.ndarray) -> None:
    for kind, pixels in (("images", image), ("masks", mask)):
        with written(folder / kind / name) as file:
            # Noise has no repeats worth searching for: run lengths do as well, three times as fast.
            Image.fromarray(pixels).save(file, "PNG", compress_level=1, compress_type=zlib.Z_RLE)


def write_crops(out: Path, counts: Mapping[str, int], seed: int = 0) -> None:
    """Write a data folder of side-scan crops for each seabed. The masks hold class indices."""
    check_empty(out)
    for seabed, count in counts.items():
        for index in range(count):
            _write_pair(out / seabed, f"{seabed}_{index:04}.png", *simulate_crop(seabed, index, seed))


def write_records(out: Path, records: PaperRecords, count: int) -> None:
    """Write the first `count` as 8-bit pictures with 0/255 masks, and list their cases in records.csv."""
    if count > len(records):
        raise ValueError(f"{records.name} has {len(records)} {records.split} records, not {count}")
    check_empty(out)

    def write(index: int) -> str:
        image, label = records[index]
        name, case = f"{records.split}_{index:05}.png", records.case(index)
        _write_pair(out, name, image, label * np.uint8(255))
        return f"{name},{case.detection_probability},{case.snr_db},{label.sum(1).max()}\n"

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:  # NumPy and zlib release the GIL
        lines = list(pool.map(write, range(count)))
    with written(out / "records.csv") as file:
        file.write("".join(["file,detection_probability,snr_db,targets\n", *lines]).encode())
