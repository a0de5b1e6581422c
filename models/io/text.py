"""Text files, in Unicode or a Windows code page."""

import math
from pathlib import Path
from typing import TextIO

import charset_normalizer

_SAMPLE_BYTES = 1 << 16
# A table has too few letters to tell code pages apart, and its numbers read alike in all of them.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    # It must not end inside a character. Steps of four bytes suit UTF-16 and UTF-32 too.
    while len(sample) > _SAMPLE_BYTES // 2 and not sample[-4:].isascii():
        sample = sample[:-4]
    match = charset_normalizer.from_bytes(sample, threshold=math.inf, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise ValueError("not a text file")
    encoding = "utf-8-sig" if match.encoding in ("ascii", "utf_8") else match.encoding
    return path.open(encoding=encoding, errors="replace")
