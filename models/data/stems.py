"""Names for the files that a command writes for each of its inputs."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path


def distinct_stems(paths: Sequence[Path]) -> list[str]:
    """Each path's stem, with -2, -3, ... after a repeated one. Letter case does not tell stems apart."""
    own = {path.stem.casefold() for path in paths}
    used: set[str] = set()
    stems = []
    for path in paths:
        stem = path.stem
        if stem.casefold() in used:
            numbered = (f"{path.stem}-{number}" for number in itertools.count(2))
            stem = next(
                name for name in numbered if name.casefold() not in used and name.casefold() not in own
            )
        used.add(stem.casefold())
        stems.append(stem)
    return stems


def refuse_overwriting(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    if clashes := {file.resolve() for file in inputs} & {file.resolve() for file in outputs}:
        raise FileExistsError(f"{min(clashes)} is an input and would be overwritten: choose another --out")
