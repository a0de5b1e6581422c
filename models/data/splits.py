"""Splits that keep each scene on one side: as published, by recording, or in runs of neighbouring names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from .folder import Sample
from .neighbours import deal_runs, name_of


@dataclass(frozen=True)
class Fold:
    train: list[Sample]
    validation: list[Sample]


def recording_of(sample: Sample, pattern: str | None) -> str:
    """What `pattern` (or its groups, if it has any) matches in the file's name. Without one, the file."""
    if pattern is None:
        return f"{sample.group}/{sample.image.stem.casefold()}"
    try:
        match = re.search(pattern, sample.image.stem, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"the recording pattern '{pattern}' is no regular expression: {error}") from None
    if match is None or not match.group():
        raise ValueError(f"{sample.image}: the recording pattern '{pattern}' matches nothing in this name")
    return "/".join(match.groups("") or [match.group()]).casefold()


def _split(
    samples: Sequence[Sample], shares: Sequence[float], recording: str | None, neighbours: bool, seed: int
) -> list[list[Sample]]:
    """One part per share. Samples with the same key, a name or a recording, share a part."""
    in_runs = neighbours and recording is None
    keys: list[Any] = [name_of(sample) if in_runs else recording_of(sample, recording) for sample in samples]
    groups = np.array([sample.group for sample in samples])
    for group in dict.fromkeys(groups):
        if (count := len(set(compress(keys, groups == group)))) < len(shares):
            unit = "images" if recording is None else "recordings"
            raise ValueError(f"{group}: {count} {unit} are too few to split into {len(shares)} parts")
    parts = (deal_runs if in_runs else _deal_recordings)(keys, groups, np.divide(shares, sum(shares)), seed)
    return [list(compress(samples, parts == part)) for part in range(len(shares))]


def _deal_recordings(keys: Sequence[str], groups: np.ndarray, fractions: np.ndarray, seed: int) -> np.ndarray:
    """Each key's part. Every group is divided as near to the fractions as whole recordings allow."""
    names = np.array([*dict.fromkeys(groups)])
    sizes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(names)))
    for key, group in zip(keys, groups, strict=True):
        sizes[key] += names == group
    quota = np.outer(fractions, sum(sizes.values()))
    held = np.zeros_like(quota)
    part_of = {}
    shuffled = np.random.default_rng(seed).permutation(sorted(sizes)).tolist()
    # Recordings that span groups, then large ones, go first, while every part still has room for them.
    for key in sorted(shuffled, key=lambda key: (-np.count_nonzero(sizes[key]), -sizes[key].sum())):
        present = sizes[key] > 0
        part_of[key] = part = int((held / quota)[:, present].mean(axis=1).argmin())
        held[part] += sizes[key]
    for group, counts in zip(names, held.T, strict=True):
        if not counts.all():
            raise ValueError(f"{group}: too few recordings of its own to split into {len(fractions)} parts")
    return np.array([part_of[key] for key in keys])


def cross_validation(
    samples: Sequence[Sample],
    folds: int,
    *,
    test_share: float = 0.2,
    recording: str | None = None,
    neighbours: bool = True,
    seed: int = 0,
) -> tuple[list[Sample], list[Fold]]:
    """The test samples, and folds in which each of the others validates once.

    Published parts are kept, and those that are not published are taken from the training images. So a
    published validation set makes a single fold.
    """
    if folds < 2:
        raise ValueError(f"cross-validation needs at least 2 folds, not {folds}")
    test, validation = (
        [sample for sample in samples if sample.part == part] for part in ("test", "validation")
    )
    rest = [sample for sample in samples if sample.part in (None, "train")]
    if not rest:
        raise ValueError(f"{samples[0].image.parent}: the published split has no training images")
    share, count = 0 if test else test_share, 1 if validation else folds
    shares = list(filter(None, [share] + [(1 - share) / count] * count))
    parts = _split(rest, shares, recording, neighbours, seed)
    test = parts.pop(0) if share else test
    if validation:
        return test, [Fold(parts[0], validation)]
    return test, [
        Fold([sample for other in parts if other is not part for sample in other], part) for part in parts
    ]
