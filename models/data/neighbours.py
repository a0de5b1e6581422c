"""A split for unknown recordings. Neighbouring names usually show one scene, so they stay together."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from .folder import Sample

_RUN = 16  # images, at the least, before a part is made of several runs
_MOST_RUNS = 4  # for each part: more make it more typical of the set, and cut more scenes

Name = tuple[str, ...]


def _name(sample: Sample) -> Name:
    """The words and numbers of a name, to sort by. A time stamp comes first, wherever it stands."""
    stem = sample.image.stem.casefold()
    tokens = [*re.findall(r"\d{8,}", stem)[:1], *re.findall(r"\d+|\D+", stem)]
    return tuple(token.zfill(24) if token.isdecimal() else token for token in tokens)


def split_in_runs(samples: Sequence[Sample], shares: Sequence[float], seed: int = 0) -> list[list[Sample]]:
    """One part per share. Groups are cut at the same names, if each is then divided near to the shares."""
    names = [_name(sample) for sample in samples]
    groups = np.array([sample.group for sample in samples])
    fractions = np.divide(shares, sum(shares))
    members = {group: np.flatnonzero(groups == group) for group in dict.fromkeys(groups.tolist())}
    for group, indices in members.items():
        if (count := len({names[index] for index in indices})) < len(shares):
            raise ValueError(f"{group}: {count} images are too few to split into {len(shares)} parts")

    parts = _deal(names, fractions, seed)
    held = np.array(
        [np.bincount(parts[each], minlength=len(shares)) / len(each) for each in members.values()]
    )
    if (np.abs(held / fractions - 1) > 1 / 3).any():
        for indices in members.values():
            parts[indices] = _deal([names[index] for index in indices], fractions, seed)
    return [list(itertools.compress(samples, parts == part)) for part in range(len(shares))]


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
