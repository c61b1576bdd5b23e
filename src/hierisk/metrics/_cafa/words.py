"""Files of words separated by white space, read a chunk of lines at a time.

Words repeat, so NumPy groups them and Python meets only one of each group. With Polars in its
place, the dense case of benchmarks/cafa.py takes a fifth more time and memory.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hierisk._core.threads import thread_map
from hierisk.errors import HieriskError, Line, Option
from hierisk.io.source import Source, open_source
from hierisk.metrics._curves import Ints

_CHUNK_BYTES = 2**21
_LONGEST_COMPARED = 64
_TABS_OF_A_WIDE_ROW = 7
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], dtype=np.uint64)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Column:
    """Row `i` holds `words[groups[i]]`, which is empty if its line is too short."""

    words: list[bytes]
    groups: Ints

    def look_up(self, numbers: Mapping[bytes, int]) -> Ints:
        """The number of each row's word, or -1."""
        return np.fromiter(map(numbers.get, self.words, repeat(-1)), np.int32)[self.groups]

    def values(self) -> NDArray[np.float64]:
        """The value of each of `words`, or NaN."""
        return np.fromiter(map(_value, self.words), np.float64)


@dataclass(frozen=True)
class WordRows:
    name: str
    lines: Ints
    columns: list[Column]

    def refuse(self, faulty: NDArray[np.bool_], column: int, expected: str) -> None:
        if faulty.any():
            row, held = faulty.argmax(), self.columns[column]
            word = held.words[held.groups[row]].decode()[:80]
            raise HieriskError(
                Line(self.name, int(self.lines[row])),
                f", column {column + 1}: "
                f"expected {expected}, found {repr(word) if word else 'nothing'}",
            )


def read_rows(path: str, width: int, threads: int) -> Iterator[WordRows]:
    """The first `width` words of every line that has any."""
    with open_source(path) as source:
        yield from _rows(source, width, threads)


def read_annotations(
    path: str, threads: int, evidence: Collection[str], *, insist: bool = False
) -> Iterator[WordRows]:
    """Targets and terms, from two words a line or from GAF, which `insist` asks of `evidence`."""
    with open_source(path) as source:
        if (rows := _from_gaf(source, evidence)) is not None:
            yield rows
        elif evidence and insist:
            raise HieriskError(
                Option("evidence"), f" applies to GAF, and {source.name} is not that"
            )
        else:
            yield from _rows(source, 2, threads)


def _from_gaf(source: Source, evidence: Collection[str]) -> WordRows | None:
    first = next(filter(str.strip, source.lines()), "") if source.kind == "text" else ""
    if not first.startswith("!") and first.count("\t") < _TABS_OF_A_WIDE_ROW:
        return None
    from hierisk.io.gaf import gaf_pairs, is_gaf  # loads Polars

    if not is_gaf(source):
        return None
    pairs, columns = gaf_pairs(source, evidence=evidence), []
    for cells in (pairs["id"], pairs["label"]):
        words = list(map(str.encode, cells.unique().sort()))
        columns.append(Column(words, cells.rank("dense").to_numpy().astype(np.intp) - 1))
    return WordRows(source.name, pairs["line"].to_numpy().astype(np.int64), columns)


def _rows(source: Source, width: int, threads: int) -> Iterator[WordRows]:
    if source.kind != "text":
        raise HieriskError(f"{source.name} is not text")
    first_line = 1
    for counts, columns in thread_map(partial(_split, width=width), _chunks(source.path), threads):
        yield WordRows(source.name, first_line + np.flatnonzero(counts), columns)
        first_line += len(counts) - 1


def _chunks(path: Path) -> Iterator[bytes]:
    """Whole lines between two newlines, padded so that eight bytes can be read anywhere."""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield b"".join([b"\n", chunk, file.readline(), b"\n", bytes(_LONGEST_COMPARED)])


def _split(text: bytes, width: int) -> tuple[Ints, list[Column]]:
    """How many words each line has, and the columns of the lines that have any."""
    codes = np.frombuffer(text, np.uint8)
    blank = codes <= ord(" ")
    starts, ends = (np.flatnonzero(blank[1:] != blank[:-1]) + 1).reshape(-1, 2).T
    firsts = np.searchsorted(starts, np.flatnonzero(codes == ord("\n")))
    counts = np.diff(firsts)
    firsts, present = firsts[:-1][counts > 0], counts[counts > 0]
    columns = []
    for column in range(width):
        word = firsts + np.minimum(column, present - 1)
        offsets = starts[word]
        columns.append(_column(text, offsets, (ends[word] - offsets) * (column < present)))
    return counts, columns


def _column(text: bytes, starts: Ints, lengths: Ints) -> Column:
    """Bring equal words together by a hash. A collision splits a group and never joins two."""
    eights = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
    pieces = [
        eights[starts + offset] & _FIRST_BYTES[np.clip(lengths - offset, 0, 8)]
        for offset in range(0, min(lengths.max(initial=0), _LONGEST_COMPARED), 8)
    ]
    hashes = np.zeros(len(starts), np.uint64)
    for piece in pieces:
        hashes = (hashes + piece) * _MIXER
    # Sorting the hashes with the row in their low half is faster than an argsort.
    tagged = (hashes >> 32 << 32) | np.arange(len(starts), dtype=np.uint64)
    order = np.sort(tagged).astype(np.uint32).astype(np.intp)

    opens_group = (lengths >= _LONGEST_COMPARED)[order]
    opens_group[:1] = True
    for piece in pieces:
        opens_group[1:] |= np.diff(piece[order]) != 0
    groups = np.empty_like(order)
    groups[order] = np.cumsum(opens_group) - 1
    firsts = order[opens_group]
    spans = zip(starts[firsts].tolist(), lengths[firsts].tolist(), strict=True)
    return Column([text[start : start + length] for start, length in spans], groups)


def _value(word: bytes) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan
