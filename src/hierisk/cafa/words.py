"""Files of words parted by white space, read a chunk of lines at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hierisk.cafa.graph import Ints
from hierisk.errors import HieriskError
from hierisk.io.source import Notes, open_source

_CHUNK_BYTES = 2**18


@dataclass(frozen=True)
class Rows:
    """The first words of some lines. A word that a line lacks is empty."""

    name: str
    lines: Ints
    columns: list[list[bytes]]

    def look_up(self, column: int, numbers: Mapping[bytes, int]) -> Ints:
        """The number of each word, or -1."""
        found = map(numbers.get, self.columns[column], repeat(-1))
        return np.fromiter(found, np.int32, len(self.lines))

    def values(self, column: int) -> NDArray[np.float64]:
        """The value of each word, or NaN."""
        with suppress(ValueError):
            return np.fromiter(map(float, self.columns[column]), np.float64, len(self.lines))
        return np.fromiter(map(_value, self.columns[column]), np.float64, len(self.lines))

    def refuse(self, faulty: NDArray[np.bool_], column: int, expected: str) -> None:
        if faulty.any():
            row = faulty.argmax()
            word = self.columns[column][row].decode()[:80]
            raise HieriskError(
                f"{self.name}, line {self.lines[row]}, column {column + 1}: "
                f"expected {expected}, found {repr(word) if word else 'nothing'}"
            )


def read_rows(path: Path, width: int, note: Notes) -> Iterator[Rows]:
    """The first `width` words of every line that has any."""
    with open_source(path, note=note) as source:
        if source.kind != "text":
            raise HieriskError(f"{source.name} is a Parquet file, where text was expected")
        with source.path.open("rb") as file:
            first_line = 1
            while chunk := file.read(_CHUNK_BYTES) + file.readline():
                counts = _words_per_line(chunk)
                filled = np.flatnonzero(counts)
                columns = _columns(chunk.split(), counts[filled], width)
                yield Rows(source.name, first_line + filled, columns)
                first_line += len(counts) - 1


def _words_per_line(chunk: bytes) -> Ints:
    text = np.frombuffer(b"\n" + chunk + b"\n", np.uint8)
    blank = (text == ord(" ")) | ((text >= ord("\t")) & (text <= ord("\r")))
    before_words = np.flatnonzero(blank[:-1] > blank[1:])
    return np.diff(np.searchsorted(before_words, np.flatnonzero(text == ord("\n"))))


def _columns(words: list[bytes], counts: Ints, width: int) -> list[list[bytes]]:
    if (counts == width).all():
        return [words[column::width] for column in range(width)]
    padded = np.array([*words, b""], dtype=object)
    firsts = np.cumsum(counts) - counts
    return [padded[np.where(k < counts, firsts + k, -1)].tolist() for k in range(width)]


def _value(word: bytes) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan
