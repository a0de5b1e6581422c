"""A file's faults, as one line that names the file."""

import contextlib
import sys
from collections.abc import Iterator

from ..extras import install_advice


@contextlib.contextmanager
def naming(path: object) -> Iterator[None]:
    """Raises what the user can put right as a ValueError that starts with `path`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (advice := install_advice(error)) is None:
            raise
        raise ValueError(f"{path}: {advice}") from error
    except (ValueError, OSError) as error:
        reason = getattr(error, "strerror", None) or str(error).removeprefix(f"{path}: ")
        raise ValueError(f"{path}: {' '.join(reason.splitlines())}") from error


@contextlib.contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Around a library's reader, which may report damage with any of a dozen kinds of exception."""
    try:
        yield
    except ModuleNotFoundError:
        raise
    except Exception as error:
        raise ValueError(f"not a readable {kind} ({error})") from error


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Prints one file's fault, so that a command can go on to the next file."""
    try:
        yield
    except ValueError as error:
        print(f"error: {error}", file=sys.stderr)
