"""A split for unknown recordings. Neighbouring names usually show one scene, so they stay together."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from .folder import Sample

_RUN = 16  # images, at the least, before a part is made of several runs
_MOST_RUNS = 4  # for each part: more make it more typical of the set, and cut more scenes

Name = tuple[str, ...]


def name_of(sample: Sample) -> Name:
    """The words and numbers of a name, to sort by. A time stamp comes first, wherever it stands."""
    stem = sample.image.stem.casefold()
    tokens = [*re.findall(r"\d{8,}", stem)[:1], *re.findall(r"\d+|\D+", stem)]
    return tuple(token.zfill(24) if token.isdecimal() else token for token in tokens)


def deal_runs(names: Sequence[Name], groups: np.ndarray, fractions: np.ndarray, seed: int) -> np.ndarray:
    """Each name's part. Groups are cut at the same names, if each is then divided near to the fractions."""
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    parts = _deal(names, fractions, seed)
    held = np.array([np.bincount(parts[each], minlength=len(fractions)) / len(each) for each in members])
    if (np.abs(held / fractions - 1) > 1 / 3).any():
        for indices in members:
            parts[indices] = _deal([names[index] for index in indices.tolist()], fractions, seed)
    return parts


def _deal(names: Sequence[Name], fractions: np.ndarray, seed: int) -> np.ndarray:
    """Each name's part. The sorted names are cut into runs, where two neighbours differ most."""
    ordered = sorted(set(names))
    rounds = int(np.clip(len(ordered) * fractions.min() // _RUN, 1, _MOST_RUNS))
    owners = np.tile(np.random.default_rng(seed).permutation(len(fractions)), rounds)
    lengths = fractions[owners] * len(ordered) / rounds
    shared = [0] + [
        next((place for place, (a, b) in enumerate(itertools.zip_longest(*pair)) if a != b), 0)
        for pair in itertools.pairwise(ordered)
    ]
    slack, cuts = int(lengths.min() / 4), [0]
    for later, ideal in zip(range(len(owners) - 1, 0, -1), lengths.cumsum(), strict=False):
        near = np.clip(round(ideal) + np.arange(-slack, slack + 1), cuts[-1] + 1, len(ordered) - later)
        cuts.append(min((shared[cut], abs(cut - ideal), cut) for cut in near)[2])
    part_of = dict(zip(ordered, owners.repeat(np.diff([*cuts, len(ordered)])), strict=True))
    return np.array([part_of[name] for name in names])
