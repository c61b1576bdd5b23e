"""Label sets by name: the true or decided labels of ids, the labelings of outcomes, or bare ids."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.arrays import Array, Matrix
from hierisk._core.types import PathLike
from hierisk.errors import HieriskError, Line, Option, check_choice, counted, listing, suggestion
from hierisk.io._label_records import Pairs, holds_records, is_decided, record_pairs
from hierisk.io._label_table import open_label_table
from hierisk.io.columns import TableOptions
from hierisk.io.decisions import unguarded
from hierisk.io.fasttext import has_probabilities
from hierisk.io.gaf import gaf_pairs, is_gaf
from hierisk.io.matching import ID, FileLabels, Numbering, Unknown, is_heading
from hierisk.io.numbers import parse_numbers
from hierisk.io.scores import open_score_table
from hierisk.io.scores.documents import has_scores
from hierisk.io.scores.pairs import pair_format
from hierisk.io.source import Notes, Source, no_notes, open_source
from hierisk.io.tables import Table, open_table
from hierisk.io.unread import refuse_by_name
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
    columns: TableOptions | None = None,
    note: Notes = no_notes,
) -> LabelSets:
    """Long, listed, wide, annotations, a data set, or anything that decode writes.

    `size` picks among predictions of several sizes, and `evidence` among annotations.
    """
    check_choice("unknown", unknown, Unknown)
    with open_source(path, note=note) as source:
        matcher = FileLabels(hierarchy, source.name, note, unknown)
        pairs = _pairs(source, matcher, evidence, columns or TableOptions(), note)
        frame = _of_best(_of_size(pairs.frame, size, source.name), source.name, note)
        return _collect(Pairs(frame, pairs.place), source.name, matcher, note)


def holds_labels(source: Source, hierarchy: Hierarchy, columns: TableOptions | None = None) -> bool:
    """Whether a file of predictions is one for `read_label_sets`, rather than one of scores."""
    if (format := pair_format(source)) is not None:
        return not has_probabilities(source) if format == "fasttext" else _lists_labels(source)
    if is_gaf(source) or holds_records(source):
        return True
    matcher = FileLabels(hierarchy, source.name, no_notes)
    return open_label_table(source, matcher, columns or TableOptions(), no_notes).holds_labels()


def _lists_labels(source: Source) -> bool:
    try:
        first = json.loads(source.start())
    except (ValueError, RecursionError):
        return False
    return isinstance(first, dict) and (is_decided(list(first)) or not has_scores(first))


def _collect(pairs: Pairs, name: str, matcher: FileLabels, note: Notes) -> LabelSets:
    frame = pairs.frame
    if frame.is_empty():
        raise HieriskError(f"{name} has a header but no rows of labels")
    for row in frame.filter(pl.col("id").fill_null("") == "")["row"].head(1):
        raise HieriskError(pairs.place(row), ": the id is empty")
    ids = Numbering()
    frame = frame.with_columns(number=ids.number(frame["id"]))
    frame = frame.filter(pl.col("label").str.strip_chars() != "")
    if frame.is_empty():
        note(f"{name}: no id has a label")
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


def _pairs(
    source: Source,
    matcher: FileLabels,
    evidence: Collection[str],
    columns: TableOptions,
    note: Notes,
) -> Pairs:
    if is_gaf(source):
        frame = gaf_pairs(source, evidence=evidence, columns=columns, note=note).rename(
            {"line": "row"}
        )
        return Pairs(frame, lambda line: Line(source.name, line))
    if evidence:
        raise HieriskError(
            Option("evidence"),
            f" applies only to a GAF file, GPAD, gene2go or HPOA, and {source.name} is not one",
        )
    if holds_records(source):
        return record_pairs(source, matcher, columns, note)
    refuse_by_name(source, "labels")
    return open_label_table(source, matcher, columns, note).pairs()


def _of_best(frame: pl.DataFrame, name: str, note: Notes) -> pl.DataFrame:
    if "rank" not in frame.columns:
        return frame
    note(f"{name} has several predictions for an id; took those of rank 1")
    return frame.filter(pl.col("rank").cast(pl.Int64, strict=False) == 1)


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


@dataclass(frozen=True)
class Labelings:
    """From a table with a row for each outcome and label."""

    file: str
    hierarchy: Hierarchy
    by_name: dict[Hashable, list[Hashable]]

    def select(self, names: Sequence[Hashable], note: Notes = no_notes) -> Matrix:
        """The valid labelings of the outcomes that a score file names, (names, nodes)."""
        if unknown := [name for name in names if name not in self.by_name]:
            raise HieriskError(
                f"the scores give weight to {listing(unknown)}, which {self.file} lacks"
                f"{suggestion(unknown[0], self.by_name)}"
            )
        if unused := len(self.by_name) - len(names):
            note(f"{self.file}: the scores give no weight to {counted(unused, 'outcome')}")
        label_sets = [self.by_name[name] for name in names]
        labelings = self.hierarchy.resolver.indicate(label_sets)
        if (valid := self.hierarchy.is_valid(labelings)).all():
            return labelings
        if self.hierarchy.graph.any_parent:
            raise HieriskError(
                f"{self.file}: the outcome {names[int(valid.argmin())]!r} has a label with no "
                "parent; under ",
                Option("rule", "or"),
                ", list the ancestors that are on",
            )
        note(f"{self.file}: added the missing ancestors to {counted((~valid).sum(), 'outcome')}")
        return self.hierarchy.encode(label_sets, sparse=True)


def read_labelings(path: str, hierarchy: Hierarchy | None, note: Notes = no_notes) -> Labelings:
    """An empty label stands for none. Without a hierarchy, the file's labels are the nodes."""
    with open_source(path, whole=True, note=note) as source:
        table = open_table(source, note=note)
        pairs = _outcome_pairs(table)
        labels = [label for label in pairs["label"].unique(maintain_order=True) if label]
        if hierarchy is None:
            hierarchy = Hierarchy.from_edges([], nodes=labels)
        columns = FileLabels(hierarchy, table.name, note).match(labels).tolist()
        if UNKNOWN in columns:
            unknown = labels[columns.index(UNKNOWN)]
            place = table.place(pairs["label"].index_of(unknown) or 0, _has_header(table))
            raise HieriskError(
                place, f": unknown label {unknown!r}{suggestion(unknown, hierarchy)}"
            )
    nodes = {label: hierarchy.nodes[at] for label, at in zip(labels, columns, strict=True)}
    label = pl.col("label")
    grouped = pairs.group_by("outcome", maintain_order=True).agg(label.filter(label != ""))
    by_name = {name: [nodes[cell] for cell in cells] for name, cells in grouped.rows()}
    return Labelings(table.name, hierarchy, by_name)


def _outcome_pairs(table: Table) -> pl.DataFrame:
    if table.width != 2:
        raise HieriskError(
            f"{table.name} has {counted(table.width, 'column')}; "
            "labelings need two: outcome and label"
        )
    return table.read(_has_header(table)).rename({"0": "outcome", "1": "label"})


def _has_header(table: Table) -> bool:
    return table.head[0][1].casefold() == "label"


def read_targets(path: PathLike, note: Notes, *, whole_names: bool = False) -> pl.Series:
    """The names in a FASTA file or the first column of a table, once each, in their order.

    UniProt's sp|P12345|NAME gives its accession, as annotations have it, unless `whole_names`.
    """
    with open_source(path, whole=True, note=note) as source:
        is_fasta = source.kind == "text" and source.start().startswith(">")
        ids = _fasta_names(source, whole_names, note) if is_fasta else _first_column(source, note)
    if ids.is_empty():
        raise HieriskError(f"{source.name} has no ids")
    distinct = ids.unique(maintain_order=True).alias("id")
    if repeats := len(ids) - len(distinct):
        note(f"{source.name}: merged {counted(repeats, 'repeated id')}")
    return distinct


def _fasta_names(source: Source, whole: bool, note: Notes) -> pl.Series:
    names = pl.Series(re.findall(r"(?m)^>[ \t]*(\S+)", source.text()), dtype=pl.String)
    ids = names if whole else names.str.replace(r"^(?:sp|tr)\|([^|]+)\|.*", "${1}")
    if len(cut := (ids != names).arg_true()):
        note(
            f"{source.name}: took the accession from {counted(len(cut), 'name')}, such as "
            f"{ids[cut[0]]!r} from {names[cut[0]]!r}; ",
            Option("whole_names"),
            " keeps them",
        )
    return ids


def _first_column(source: Source, note: Notes) -> pl.Series:
    refuse_by_name(source, "a list of ids")
    table = open_score_table(source, note)
    first = table.head[0][0]
    header = is_heading(ID, first)
    if header:
        note(f"{table.name}: took {first!r} as the header of the ids")
    ids = table.read(header).to_series()
    for row in (ids == "").arg_true().head(1):
        raise HieriskError(table.place(row, header), ": the id is empty")
    return unguarded(ids)
