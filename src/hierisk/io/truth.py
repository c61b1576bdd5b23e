"""True or decided labels by id: long, listed, wide, GAF, or anything that decode writes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.arrays import Array
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Line, Option, check_choice, counted, listing
from hierisk.io._label_table import LabelTable, Pairs, holds_records, record_pairs
from hierisk.io.gaf import gaf_pairs, is_gaf
from hierisk.io.matching import FileLabels, Numbering, Unknown
from hierisk.io.scores import open_score_table
from hierisk.io.source import Notes, Source, no_notes, open_source
from hierisk.io.tables import parse_numbers
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN


@dataclass(frozen=True)
class LabelSets:
    ids: pl.Series
    """Text, each id once, in order of first appearance."""
    labels: csr_array
    """Bools, (ids, nodes): the labels as the file lists them, without added ancestors."""
    scores: csr_array | None = None
    """Those of a ranking that decode wrote."""
    dropped: int = 0
    """How many pairs had an unknown label."""


def read_label_sets(
    path: PathLike,
    hierarchy: Hierarchy,
    *,
    unknown: Unknown = "error",
    size: int | None = None,
    evidence: Collection[str] = (),
    note: Notes = no_notes,
    encoding: str | None = None,
) -> LabelSets:
    """`size` picks among the predictions of `decode --by-size`; `evidence` among GAF rows."""
    check_choice("unknown", unknown, Unknown)
    with open_source(path, note=note, encoding=encoding) as source:
        matcher = FileLabels(hierarchy, source.name, note, unknown)
        pairs = _pairs(source, matcher, evidence, note)
        frame = _of_size(pairs.frame, size, source.name)
        return _collect(Pairs(frame, pairs.place), source.name, matcher, note)


def holds_labels(source: Source, hierarchy: Hierarchy) -> bool:
    """Whether a file of predictions is one for `read_label_sets`, rather than one of scores."""
    if is_gaf(source) or holds_records(source):
        return True
    matcher = FileLabels(hierarchy, source.name, no_notes)
    return LabelTable(open_score_table(source, no_notes), matcher, no_notes).holds_labels()


def _collect(pairs: Pairs, name: str, matcher: FileLabels, note: Notes) -> LabelSets:
    frame = pairs.frame
    if frame.is_empty():
        raise HieriskError(f"{name} has a header but no rows of labels")
    for row in frame.filter(pl.col("id").fill_null("") == "")["row"].head(1):
        raise HieriskError(pairs.place(row), ": the id is empty")
    ids = Numbering()
    frame = frame.with_columns(number=ids.number(frame["id"]))
    frame = frame.filter(pl.col("label").str.strip_chars() != "")
    rows = frame["row"]
    columns = matcher.match_cells(
        frame["label"], "(id, label) pair", lambda at: pairs.place(rows[at])
    )
    frame = frame.with_columns(column=columns).filter(columns != UNKNOWN)
    distinct = frame.unique(["number", "column"])
    if repeats := frame.height - distinct.height:
        note(f"{name}: merged {counted(repeats, 'repeated (id, label) pair')}")

    def matrix(values: Array) -> csr_array:
        places = distinct["number"].to_numpy(), distinct["column"].to_numpy()
        return csr_array((values, places), shape=(ids.count, len(matcher.hierarchy)))

    scores = matrix(parse_numbers(distinct["score"])) if "score" in frame.columns else None
    labels = matrix(np.ones(distinct.height, bool))
    return LabelSets(ids.names().alias("id"), labels, scores, len(rows) - frame.height)


def _pairs(source: Source, matcher: FileLabels, evidence: Collection[str], note: Notes) -> Pairs:
    if is_gaf(source):
        frame = gaf_pairs(source, evidence=evidence, note=note).rename({"line": "row"})
        return Pairs(frame, lambda line: Line(source.name, line))
    if evidence:
        raise HieriskError(
            Option("evidence"), f" applies only to a GAF file, and {source.name} is not one"
        )
    if holds_records(source):
        return record_pairs(source)
    return LabelTable(open_score_table(source, note), matcher, note).pairs()


def _of_size(frame: pl.DataFrame, size: int | None, name: str) -> pl.DataFrame:
    if "size" not in frame.columns:
        if size is not None:
            raise HieriskError(
                Option("size"), f" applies only to predictions by size, and {name} has none"
            )
        return frame
    sizes = frame["size"].cast(pl.Int64, strict=False)
    offered = sizes.drop_nulls().unique().sort().to_list()
    if size not in offered:
        raise HieriskError(
            f"{name} has a prediction for each of the sizes {listing(offered)}; choose one with ",
            Option("size"),
        )
    return frame.filter(sizes == size)
