"""The one way in which a file is written: whole or not at all, and over another only when asked."""

import contextlib
import os
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import filelock

LOCK = ".lock"
_PARTIAL = ".partial"


@contextlib.contextmanager
def written(path: Path, overwrite: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the name `path` once it is complete."""
    if overwrite and path.exists():
        if not path.is_file():  # a device or a pipe, which must stay one
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}{_PARTIAL}")
    try:
        with partial.open("xb") as file:
            yield file
        if not overwrite:
            try:
                path.touch(exist_ok=False)  # claims the name, even against another process
            except FileExistsError:
                raise _exists(path) from None
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
    """Refuses, before any work is done, to replace an input, or any file without `overwrite`."""
    sources = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        if os.path.realpath(path) in sources:
            raise FileExistsError(f"{path} is an input and would be overwritten: choose another --out")
        if not overwrite and os.path.lexists(path):
            raise _exists(path)


def _exists(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} exists: choose another --out, or replace it with --overwrite")


def visible_names(folder: Path) -> set[str]:
    """What a folder holds, less hidden files. Nothing, if it does not exist."""
    return {path.name for path in folder.iterdir() if path.name[0] != "."} if folder.exists() else set()


def check_empty(folder: Path, expected: str | None = None, own: Iterable[str] = ()) -> None:
    """Refuses a folder that holds more than the names in `own`. `expected` is what it might have held."""
    if visible_names(folder).difference(own):
        lack = f" and holds no {expected}" if expected else ""
        raise FileExistsError(f"{folder} is not empty{lack}: choose another folder")


@contextlib.contextmanager
def locked(folder: Path, job: str) -> Iterator[None]:
    """Keeps other processes out of `folder`, and clears away what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise FileExistsError(f"another process is {job} {folder}") from None
    with lock:
        for partial in folder.glob(f".*{_PARTIAL}"):
            partial.unlink()
        yield


def distinct_stems(paths: Sequence[Path]) -> list[str]:
    """Each path's stem, with -2, -3, ... after a repeated one. Letter case does not tell stems apart."""
    own = {path.stem.casefold() for path in paths}
    numbers, stems = Counter[str](), []
    for path in paths:
        key = path.stem.casefold()
        numbers[key] += 1
        while numbers[key] > 1 and f"{key}-{numbers[key]}" in own:
            numbers[key] += 1
        stems.append(path.stem if numbers[key] == 1 else f"{path.stem}-{numbers[key]}")
    return stems
