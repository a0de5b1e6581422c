"""The paper's records as a data folder."""

import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from .paper import PaperRecords


def write_records(out: Path, records: PaperRecords, count: int) -> None:
    """Write the first `count` as 8-bit pictures with 0/255 masks, and list their cases in records.csv."""
    if count > len(records):
        raise ValueError(f"{records.name} has {len(records)} {records.split} records, not {count}")
    if out.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise FileExistsError(f"{out} is not empty: choose another folder")
    for kind in ("images", "masks"):
        (out / kind).mkdir(parents=True)

    def write(index: int) -> str:
        image, label = records[index]
        name, case = f"{records.split}_{index:05}.png", records.case(index)
        # Noise has no repeats worth searching for, so run lengths compress it as well in a third of the time.
        for kind, pixels in (("images", image), ("masks", label * np.uint8(255))):
            Image.fromarray(pixels).save(out / kind / name, compress_level=1, compress_type=zlib.Z_RLE)
        return f"{name},{case.detection_probability},{case.snr_db},{label.sum(1).max()}\n"

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:  # NumPy and zlib release the GIL
        lines = list(pool.map(write, range(count)))
    (out / "records.csv").write_text("".join(["file,detection_probability,snr_db,targets\n", *lines]))
