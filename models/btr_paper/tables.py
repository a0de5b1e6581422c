"""Which arms each table holds, what the paper reports for them, and the order in which they train."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple

from .arms import Arm

# Recall, precision, F1 and F3 in per cent, from Tables 4 to 7 of Shin, Kim and Ko (2023).
PUBLISHED = {
    "pd100-snr15/segnext/ce": (17.45, 8.08, 11.05, 15.64),
    "pd100-snr15/vit-adapter/ce": (4.23, 91.74, 8.09, 4.68),
    "pd100-snr15/none/ce": (34.01, 27.46, 30.38, 33.22),
    "pd100-snr15/sc/ce": (38.96, 26.66, 31.66, 37.24),
    "pd100-snr15/esc/ce": (50.49, 26.87, 35.07, 46.41),
    "pd50-snr5/segnext/ce": (8.76, 9.29, 9.02, 8.81),
    "pd50-snr5/vit-adapter/ce": (3.11, 0.06, 0.12, 0.51),
    "pd50-snr5/none/ce": (1.12, 15.07, 2.08, 1.23),
    "pd50-snr5/sc/ce": (2.93, 17.16, 5.00, 3.19),
    "pd50-snr5/esc/ce": (0.67, 20.69, 1.30, 0.74),
    "composite/segnext/ce": (19.18, 9.69, 12.87, 17.47),
    "composite/vit-adapter/ce": (7.54, 84.57, 13.85, 8.30),
    "composite/none/ce": (12.88, 30.70, 18.15, 13.67),
    "composite/sc/ce": (17.32, 23.60, 19.98, 17.79),
    "composite/esc/ce": (21.81, 28.98, 24.89, 22.36),
    "pd100-snr15/msc/mtl": (94.53, 28.79, 44.13, 76.96),
    "pd100-snr15/msc/mftl": (87.86, 27.31, 41.67, 71.92),
    "pd50-snr5/msc/mtl": (72.38, 17.38, 28.03, 54.98),
    "pd50-snr5/msc/mftl": (71.86, 17.42, 28.05, 54.75),
    "composite/msc/mtl": (92.28, 25.68, 40.53, 73.28),
    "composite/msc/mftl": (91.75, 23.60, 37.55, 71.19),
    "pd100-snr15/esc/mtl": (88.69, 16.62, 27.99, 61.86),
    "pd50-snr5/esc/mtl": (95.85, 3.55, 6.85, 26.63),
    "pd100-snr15/msc/tl": (90.78, 26.86, 42.03, 73.96),
    "pd50-snr5/msc/tl": (69.29, 15.06, 25.54, 52.09),
}


class Table(NamedTuple):
    title: str
    arms: list[Arm]
    seeds: int = 1


class Job(NamedTuple):
    """One network to train."""

    arm: Arm
    seed: int

    def __str__(self) -> str:
        return f"{self.arm}/seed{self.seed}"


def _arms(datasets: str, rows: str) -> list[Arm]:
    return [Arm.named(f"{dataset}/{row}") for dataset, row in product(datasets.split(), rows.split())]


def _with_and_without_sweeps(datasets: str, options: str = "") -> list[Arm]:
    return _arms(datasets, f"none+subpixel{options}/mtl+ce msc+subpixel{options}/mtl+ce")


_ABLATED = "pd100-snr15 pd50-snr5"
_ALL = f"{_ABLATED} composite"
TABLES = {
    "main": Table(
        "The main comparison", _arms("composite", "msc/mtl none/mtl none/ce msc/tl msc/ce"), seeds=3
    ),
    "4": Table("Table 4: cross-entropy", _arms(_ALL, "segnext/ce vit-adapter/ce none/ce sc/ce esc/ce")),
    "5": Table("Table 5: the modified losses", _arms(_ALL, "msc/mtl msc/mftl none/mtl")),
    "6": Table("Table 6: MSC against ESC", _arms(_ABLATED, "msc/mtl esc/mtl none/mtl")),
    "7": Table("Table 7: MTL against TL", _arms(_ABLATED, "msc/mtl msc/tl")),
    "heads": Table(
        "Heads at full resolution",
        _arms("pd50-snr5 composite", "none+long+track-fit/mtl+ce none+long+subpixel/mtl+ce"),
    ),
    "sweeps": Table(
        "Where sweeps pay",
        _with_and_without_sweeps("gaps pd50-snr0 pd20-snr5 pd50-snr5")
        + _arms("gaps pd20-snr5", "msc+subpixel+gain0.9/mtl+ce")
        + _with_and_without_sweeps("gaps", "+no-aspp")
        + _with_and_without_sweeps("pd50-snr5", "+small")
        + _with_and_without_sweeps("pd50-snr5", "+small+no-aspp"),
    ),
}
# The most informative first. Table 4 holds the slowest networks.
TRAINING_ORDER = ("heads", "main", "sweeps", "5", "7", "6", "4")


def planned_jobs(
    tables: Sequence[str] = (), patterns: Sequence[str] = (), seeds: int | None = None
) -> list[Job]:
    """The jobs of those tables that match one of the patterns, each once. By default, all."""
    for name in tables:
        if name not in TABLES:
            raise ValueError(f"--table must be one of {', '.join(TABLES)}, not {name!r}")
    jobs = dict.fromkeys(
        Job(arm, seed)
        for name in TRAINING_ORDER
        if not tables or name in tables
        for seed in range(seeds or TABLES[name].seeds)
        for arm in TABLES[name].arms
    )
    for pattern in patterns:
        if not any(_matches(job, pattern) for job in jobs):
            raise ValueError(f"no arm matches {pattern!r}: --no-train without --arm lists them")
    return [job for job in jobs if not patterns or any(_matches(job, pattern) for pattern in patterns)]


def _matches(job: Job, pattern: str) -> bool:
    return fnmatchcase(str(job), pattern) or fnmatchcase(str(job.arm), pattern)
