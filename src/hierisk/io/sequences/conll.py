"""CoNLL files: a token on each line, and a blank line after each sentence."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Line, Option, Part, counted, listing, suggestion
from hierisk.inputs.tags import Tagged
from hierisk.io.columns import TableOptions
from hierisk.io.documents import json_opening, json_values
from hierisk.io.source import Source
from hierisk.io.tables import open_table
from hierisk.spaces.sequence.tags import is_padding, is_tag

if TYPE_CHECKING:
    from hierisk.io.sequences.scores import Sequences

BOUNDARY = r"^-(?:DOCSTART|X)-(?:\s|,|$)"
_OWN_HEADER = re.compile(r"id([\t,]).*\1label\1risk\1optimal(?:\1accepted)?")


@dataclass(frozen=True)
class TagFile:
    """Sentence s has the rows `starts[s]:starts[s + 1]` of `cells`."""

    name: str
    cells: pl.DataFrame
    starts: Array
    lines: Array | None = None
    """The line of each row, if the file has a token a line."""

    def place(self, token: int) -> Part:
        if self.lines is None or token >= len(self.lines):
            return self.name
        return Line(self.name, int(self.lines[token]))

    def tag_columns(self) -> list[int]:
        """Those that mostly hold tags, so that one misspelt tag does not change the choice."""
        counts = (column.value_counts(name="uses") for column in self.cells)
        frequent = (each.top_k(1000, by="uses").rows() for each in counts)
        tagged = (sum(uses for cell, uses in rows if is_tag(cell)) for rows in frequent)
        return [at for at, uses in enumerate(tagged) if 2 * uses > len(self.cells)]

    def numbered(self, number: int, option: Option) -> int:
        if number > self.cells.width:
            width = counted(self.cells.width, "column")
            raise HieriskError(option, f" is {number}, but {self.name} has {width}")
        return number - 1

    def tagged(self, column: int, *, types_alone: bool = False) -> Tagged:
        cells = self.cells.to_series(column)
        tags = cells.unique(maintain_order=True).to_list()
        for tag in tags:
            if not (tag and (types_alone or is_tag(tag) or is_padding(tag))):
                raise HieriskError(
                    self.place(cells.index_of(tag) or 0),
                    f": {tag!r} is not a tag such as O, B-PER or PER-B; types alone are read with ",
                    Option("scheme", "io"),
                )
        labels = cells.cast(pl.Enum(tags)).to_physical().to_numpy().astype(np.int64)
        return Tagged(labels, self.starts, tuple(tags))


def read_columns(source: Source) -> TagFile:
    """A CoNLL file, or the best labels in a table or JSON Lines that `hierisk sequence` wrote."""
    if source.kind != "text" or _OWN_HEADER.fullmatch(source.first_line):
        return _from_table(source)
    if json_opening(source) == "{":
        return _from_json(source)
    return _from_lines(source)


def _from_lines(source: Source) -> TagFile:
    lines = pl.Series(source.text().split("\n")).str.strip_chars_end(" \t")
    parting = (lines == "") | lines.str.contains(BOUNDARY)
    marked = lines.str.starts_with("#")
    plain = lines.filter(~parting & ~marked)
    if plain.is_empty():
        raise HieriskError(f"{source.name} has no tokens")
    if 2 * plain.str.contains("\t", literal=True).sum() > len(plain):
        cells = lines.str.split("\t")
    else:
        cells = lines.str.extract_all(r"[^ \t]+")
    widths = cells.list.len()
    width = widths.filter(~parting & ~marked).mode().max()
    assert isinstance(width, int)
    is_row = (~parting & ~marked).to_numpy().copy()
    # "#" and "#tag" are also tokens.
    for line in (marked & (widths == width)).arg_true():
        own = cells[line].to_list()
        is_row[line] = any(map(is_tag, own[1:])) and "=" not in own
    rows = np.flatnonzero(is_row)
    for line in rows[widths.to_numpy()[rows] != width][:1].tolist():
        raise HieriskError(
            Line(source.name, line + 1),
            f" has {counted(widths[line], 'column')}, where other lines have {width}",
        )
    columns = (
        cells.gather(rows).list.get(at).str.strip_chars().alias(str(at)) for at in range(width)
    )
    return TagFile(
        source.name, pl.DataFrame(list(columns)), _starts(parting.cum_sum().gather(rows)), rows + 1
    )


def _starts(sentences: pl.Series) -> Array:
    return np.cumsum([0, *sentences.rle().struct.field("len")])


def _from_table(source: Source) -> TagFile:
    table = open_table(source, TableOptions(header=True), lambda _: 0)
    block = table.read()
    frame = pl.DataFrame({name: block.text(at) for at, name in enumerate(table.names)})
    if not {"id", "label"} <= set(frame.columns):
        raise HieriskError(f"{source.name} needs the columns id and label")
    if "rank" in frame.columns:
        frame = frame.filter(pl.col("rank") == "1")
    return TagFile(source.name, frame.select("label"), _starts(frame["id"]))


def _from_json(source: Source) -> TagFile:
    rows = []
    for fields, line in json_values(source):
        if not isinstance(fields, dict) or not isinstance(fields.get("labels"), list):
            raise HieriskError(line, ': expected an object with a list of "labels"')
        if fields.get("rank", 1) == 1 and fields["labels"]:
            rows.append(fields["labels"])
    labels = pl.Series("label", [str(label) for row in rows for label in row], pl.String)
    return TagFile(source.name, labels.to_frame(), np.cumsum([0, *map(len, rows)]))


def true_symbols(truth: TagFile, column: int, sequences: Sequences) -> Array:
    """The index of each scored token's true symbol. Empty sequences have no lines in `truth`."""
    cells, symbols = truth.cells.to_series(column), sequences.symbols
    check_aligned(truth, TagFile(sequences.file, truth.cells, np.unique(sequences.starts)))
    for token in (~cells.is_in(symbols)).arg_true().head(1):
        raise HieriskError(
            truth.place(token),
            f": {sequences.file} has no scores for {cells[token]!r}"
            f"{suggestion(cells[token], symbols)}, only for {listing(symbols, 10)}",
        )
    return cells.cast(pl.Enum(symbols)).to_physical().to_numpy().astype(np.int64)


def check_aligned(truth: TagFile, predicted: TagFile) -> None:
    """Both files must have the same sentences, in the same order."""
    true_lengths, lengths = np.diff(truth.starts), np.diff(predicted.starts)
    shared = min(len(true_lengths), len(lengths))
    for row in np.flatnonzero(true_lengths[:shared] != lengths[:shared])[:1].tolist():
        raise HieriskError(
            f"sentence {row + 1:,} has {counted(true_lengths[row], 'token')} in ",
            truth.place(truth.starts[row]),
            f", but {lengths[row]:,} in ",
            predicted.place(predicted.starts[row]),
        )
    if len(true_lengths) != len(lengths):
        raise HieriskError(
            f"{truth.name} has {counted(len(true_lengths), 'sentence')}, "
            f"but {predicted.name} has {len(lengths):,}"
        )
