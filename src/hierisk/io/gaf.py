"""Gene Association Files (GAF 2.x): the terms that each gene product is annotated with."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk.errors import HieriskError, Line, counted, listing
from hierisk.io.matching import FileLabels, Numbering, Unknown
from hierisk.io.source import Notes, Source, no_notes
from hierisk.io.tables import BLOCK_BYTES
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN

_COLUMNS = {"id": 1, "qualifier": 3, "label": 4, "evidence": 6}
# The last two of the 17 are optional, and editors trim their tabs.
_FEWEST_COLUMNS, _MOST_COLUMNS = 15, 17
_ASPECT_COLUMN = 8
_SAMPLE_LINES = 1000
_NEGATED = r"(?i)(?:^|\|)\s*NOT\s*(?:\||$)"


@dataclass(frozen=True)
class Annotations:
    ids: pl.Series
    labels: csr_array
    """Bools, (ids, nodes): the terms as the file lists them, without their ancestors."""


def is_gaf(source: Source) -> bool:
    """Whether a file declares a GAF version, or its first row has the shape of one."""
    if source.kind != "text":
        return False
    for line in islice(source.lines(), _SAMPLE_LINES):
        if line.lower().replace(" ", "").startswith("!gaf-version:"):
            return True
        if line.strip() and not line.startswith("!"):
            cells = line.split("\t")
            fits = _FEWEST_COLUMNS <= len(cells) <= _MOST_COLUMNS
            return fits and cells[_ASPECT_COLUMN] in ("P", "F", "C") and ":" in cells[4]
    return False


def parse_gaf(
    source: Source,
    hierarchy: Hierarchy,
    *,
    evidence: Collection[str] = (),
    unknown: Unknown = "drop",
    note: Notes = no_notes,
) -> Annotations:
    """The annotations of each DB Object ID that keeps one, in order of first appearance.

    Rows qualified NOT are left out, and so are those with a code outside `evidence`, if it is
    given. Aliases are mapped. An obsolete term is one that the hierarchy lacks.
    """
    pairs = gaf_pairs(source, evidence=evidence, note=note)
    columns = FileLabels(hierarchy, source.name, note, unknown).match_cells(
        pairs["label"], "annotation", lambda at: Line(source.name, pairs["line"][at]), need_one=True
    )
    known = columns != UNKNOWN
    ids = Numbering()
    rows = ids.number(pairs["id"].filter(known))
    if bare := pairs["id"].n_unique() - ids.count:
        note(f"{source.name}: left out {counted(bare, 'id')} with no known term")
    shape = (ids.count, len(hierarchy))
    labels = csr_array((np.ones(len(rows), dtype=bool), (rows, columns[known])), shape=shape)
    return Annotations(ids.names().alias("id"), labels)


def gaf_pairs(
    source: Source, *, evidence: Collection[str] = (), note: Notes = no_notes
) -> pl.DataFrame:
    """The distinct pairs of `id` and `label` that a file asserts, each with its first `line`."""
    if not is_gaf(source):
        raise HieriskError(f"{source.name} is not a GAF file: it has no !gaf-version line")
    codes = [code.upper() for code in evidence]
    parts, rows, negated, asserted = [], 0, 0, 0
    for block in _blocks(source):
        positive = block.filter(~pl.col("qualifier").str.contains(_NEGATED))
        kept = positive.filter(pl.col("evidence").is_in(codes)) if codes else positive
        rows += block.height
        negated += block.height - positive.height
        asserted += kept.height
        parts.append(_distinct(kept.select("id", "label", "line")))
    if negated:
        note(f"{source.name}: left out {counted(negated, 'row')} qualified NOT")
    if other := rows - negated - asserted:
        note(f"{source.name}: left out {counted(other, 'row')} with other evidence codes")
    if not asserted:
        wanted = f" with the evidence {listing(codes)}" if codes else ""
        raise HieriskError(f"{source.name} has no annotations{wanted}")
    pairs = _distinct(pl.concat(parts))
    if repeats := asserted - pairs.height:
        note(f"{source.name}: merged {counted(repeats, 'repeated (id, term) pair')}")
    return pairs


def _distinct(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.unique(["id", "label"], keep="first", maintain_order=True)


def _blocks(source: Source) -> Iterator[pl.DataFrame]:
    """GAF has no quoting, so lines are split as they stand."""
    text, first_line = pl.col("text"), 1
    with source.path.open(encoding="utf-8") as file:
        while lines := file.readlines(BLOCK_BYTES):
            rows = (
                pl.DataFrame({"text": lines})
                .with_row_index("line", first_line)
                .filter(~text.str.contains(r'^"?!|^\s*$'))
                .select("line", cells=text.str.strip_chars_end().str.split("\t"))
                .select("line", *map(_cell, _COLUMNS), width=pl.col("cells").list.len())
            )
            _check(rows, source.name)
            yield rows
            first_line += len(lines)


def _cell(name: str) -> pl.Expr:
    return pl.col("cells").list.get(_COLUMNS[name], null_on_oob=True).str.strip_chars().alias(name)


def _check(rows: pl.DataFrame, name: str) -> None:
    misshapen = rows.filter(~pl.col("width").is_between(_FEWEST_COLUMNS, _MOST_COLUMNS))
    for line, width in misshapen.select("line", "width").head(1).rows():
        raise HieriskError(
            Line(name, line),
            f" has {counted(width, 'column')}, but a GAF row has "
            f"{_FEWEST_COLUMNS} to {_MOST_COLUMNS}, parted by tabs; is the file truncated?",
        )
    for column in ("id", "label"):
        for line in rows.filter(pl.col(column) == "")["line"].head(1):
            raise HieriskError(
                Line(name, line), f", column {_COLUMNS[column] + 1}: the cell is empty"
            )
