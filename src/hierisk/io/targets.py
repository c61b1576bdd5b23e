"""A list of ids: the names in a FASTA file, or the first column of a table."""

from __future__ import annotations

import re

import polars as pl

from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, counted
from hierisk.io.decisions import unguarded
from hierisk.io.matching import ID, is_heading
from hierisk.io.scores import open_score_table
from hierisk.io.source import Notes, Source, open_source


def read_targets(path: PathLike, note: Notes) -> pl.Series:
    """Each id once, in order of first appearance."""
    with open_source(path, whole=True, note=note) as source:
        is_fasta = source.kind == "text" and next(filter(None, source.lines())).startswith(">")
        ids = _fasta_names(source) if is_fasta else _first_column(source, note)
    if ids.is_empty():
        raise HieriskError(f"{source.name} has no ids")
    distinct = ids.unique(maintain_order=True).alias("id")
    if repeats := len(ids) - len(distinct):
        note(f"{source.name}: merged {counted(repeats, 'repeated id')}")
    return distinct


def _fasta_names(source: Source) -> pl.Series:
    return pl.Series(re.findall(r"(?m)^>[ \t]*(\S+)", source.text()), dtype=pl.String)


def _first_column(source: Source, note: Notes) -> pl.Series:
    table = open_score_table(source, note)
    first = table.head[0][0]
    header = is_heading(ID, first)
    if header:
        note(f"{table.name}: took {first!r} as the header of the ids")
    ids = table.read(header).to_series()
    for row in (ids == "").arg_true().head(1):
        raise HieriskError(table.place(row, header), ": the id is empty")
    return unguarded(ids)
