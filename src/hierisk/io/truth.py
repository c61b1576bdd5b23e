"""Label sets by name: the true or decided labels of ids, the labelings of outcomes, or bare ids."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.arrays import Array, Matrix
from hierisk._core.numbering import Numbering
from hierisk._core.types import PathLike
from hierisk.errors import (
    HieriskError,
    Line,
    Option,
    check_choice,
    collecting,
    counted,
    listing,
    note,
    suggestion,
)
from hierisk.io.arrays import Classes, array_table
from hierisk.io.columns import TableOptions, find_columns, is_fraction, is_heading, is_number
from hierisk.io.datasets.formats import open_declared
from hierisk.io.datasets.labels import MISSING_BESIDE_LABELS, LabelReader, with_derived_gaps
from hierisk.io.datasets.table import MISSING
from hierisk.io.documents import json_opening, json_values
from hierisk.io.fasttext import has_probabilities, is_fasttext
from hierisk.io.gaf import gaf_pairs, is_gaf
from hierisk.io.labels import Pairs, is_decided, known_names, label_columns, label_pairs
from hierisk.io.matching import FileLabels, Unknown
from hierisk.io.numbers import parse_numbers
from hierisk.io.scores.layout import NOT_SCORES
from hierisk.io.scores.pairs import has_scores
from hierisk.io.source import Source, open_source
from hierisk.io.tables import Block, Shape, Table, open_table, read_two_columns
from hierisk.pipeline import Ids, RowOptions
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import UNKNOWN


@dataclass(frozen=True)
class LabelSets:
    ids: Ids
    """Text, each id once, in order of first appearance."""
    labels: csr_array
    """Bools, (ids, nodes): the labels as the file lists them, without added ancestors."""
    scores: csr_array | None = None
    """Those of a ranking that decode wrote."""
    dropped: int = 0
    """How many pairs had an unknown label."""
    gaps: csr_array | None = None
    """Bools, (ids, nodes): the labels whose truth a wide table leaves open, if there are any."""
    is_wide: bool = False

    @property
    def marks(self) -> csr_array:
        """The labels as a `y`, with NaN for those that are unknown."""
        return self.labels if self.gaps is None else self.labels + self.gaps * np.nan


def read_label_sets(
    path: PathLike,
    hierarchy: Hierarchy,
    *,
    unknown: Unknown = "error",
    size: int | None = None,
    evidence: Collection[str] = (),
    columns: TableOptions | None = None,
    classes: Classes | None = None,
    gaps: bool = False,
) -> LabelSets:
    """Long, listed, wide, annotations, a data set, or anything that decode writes.

    `size` picks among predictions of several sizes, and `evidence` among annotations. `classes`
    names the columns of an array. With `gaps` the labels are truth, which may have empty cells.
    """
    check_choice("unknown", unknown, Unknown)
    with open_source(path, arrays=True) as source:
        matcher = FileLabels(hierarchy, source.name, unknown)
        pairs = _pairs(source, matcher, evidence, columns or TableOptions(), classes, gaps)
        frame = _of_best(_of_size(pairs.frame, size, source.name), source.name)
        return _collect(replace(pairs, frame=frame), source.name, matcher)


def holds_labels(source: Source, hierarchy: Hierarchy, options: TableOptions) -> bool:
    """Whether a file of predictions is one for `read_label_sets`, rather than one of scores."""
    if json_opening(source):
        first, _ = next(json_values(source, first_only=True))
        first = first[0] if isinstance(first, list) and first else first
        return isinstance(first, dict) and (is_decided(list(first)) or not _nests_scores(first))
    if is_fasttext(source):
        return not has_probabilities(source)
    if source.holds_arrays or options.score_column is not None:
        return False
    with collecting(lambda _: None):
        if is_gaf(source) or open_declared(source):
            return True
        matcher = FileLabels(hierarchy, source.name)
        table = _open_table(source, matcher, options, "rectangle")
    names = table.names if table.has_header else []
    if is_decided(names):
        return True
    if any(is_heading(name, "score") or matcher.is_node(name) for name in names):
        return False
    if any(is_heading(name, "label") for name in names) and table.width != 3:
        return True
    if table.width == 2 and all(map(matcher.is_node, table.head[0])):  # such as the classes 0,1
        return not any(is_fraction(cell) and not matcher.is_node(cell) for cell in table.sample(1))
    third = table.sample(2) if table.width > 2 else []
    return not third or not is_number(third[0]) or matcher.is_node(third[0]) > (table.width == 3)


def _nests_scores(first: dict[str, object]) -> bool:
    """Whether a row has scores, or an object holds rows that have."""
    inner = (each[0] if isinstance(each, list) and each else each for each in first.values())
    return has_scores(first) or any(map(has_scores, inner))


def _collect(pairs: Pairs, name: str, matcher: FileLabels) -> LabelSets:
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
        frame["label"], "(id, label) pair", lambda at: pairs.place(rows[at]), *pairs.advice
    )
    frame = frame.with_columns(column=columns).filter(columns != UNKNOWN)
    dropped, h, gaps = len(rows) - frame.height, matcher.hierarchy, None

    def matrix(cells: pl.DataFrame, values: Array | None = None) -> csr_array:
        places = cells["number"].to_numpy(), cells["column"].to_numpy()
        held = np.ones(cells.height, bool) if values is None else values
        return csr_array((held, places), (ids.count, len(h)))

    if pairs.columns is not None and frame["is_gap"].any():
        gaps = with_derived_gaps(matrix(frame.filter("is_gap")), pairs.columns, h)
        frame = frame.filter(~pl.col("is_gap"))
    distinct = frame.unique(["number", "column"])
    if repeats := frame.height - distinct.height:
        note(f"{name}: merged {counted(repeats, 'repeated (id, label) pair')}")
    scores = matrix(distinct, parse_numbers(distinct["score"])) if "score" in frame else None
    labels, named = matrix(distinct), Ids(name, ids.names().alias("id"), pairs.is_numbered)
    gaps = None if gaps is None else gaps > labels
    return LabelSets(named, labels, scores, dropped, gaps, pairs.columns is not None)


def _pairs(
    source: Source,
    matcher: FileLabels,
    evidence: Collection[str],
    options: TableOptions,
    classes: Classes | None,
    gaps: bool,
) -> Pairs:
    if is_gaf(source):
        frame = gaf_pairs(source, evidence=evidence, columns=options).rename({"line": "row"})
        return Pairs(frame, partial(Line, source.name))
    if evidence:
        raise HieriskError(
            Option("evidence"),
            f" applies only to a GAF file, GPAD, gene2go or HPOA, and {source.name} is not one",
        )
    declared = None
    if source.holds_arrays:
        options.refuse(source.name, "an array")
        columns = label_columns(array_table(source, None, classes, named=True), matcher, options)
    elif (declared := open_declared(source)) is not None:
        options.refuse_form(source.name, "no delimited text")
        columns = declared.columns(replace(options, mark_column="none"), ("label", "id"))
        if columns["label"] is None:
            raise columns.refusal("no column is known to hold the labels", roles=("label",))
    else:
        table = _from_mapping(source) or _open_table(source, matcher, options, "ragged")
        columns = label_columns(table, matcher, options)
    reader = LabelReader(matcher.hierarchy)
    pairs = label_pairs(columns, matcher, reader.is_node, gaps)
    if gaps and pairs.columns is None:
        pairs = _with_marked_gaps(pairs, declared.labels if declared else (), matcher)
    return replace(pairs, frame=pairs.frame.with_columns(reader.last_nodes(pairs.frame["label"])))


def _with_marked_gaps(pairs: Pairs, declared: Sequence[str], matcher: FileLabels) -> Pairs:
    """A mark for unknown labels becomes a gap in each label that it stands for."""
    frame, label = pairs.frame, pl.col("label")
    meanings = {MISSING + name: [name] for name in declared}
    found = frame.filter(label.is_in([MISSING, *meanings]))["label"].unique()
    if not (marks := [mark for mark in found if not matcher.is_node(mark)]):
        return pairs
    names = meanings[MISSING] = list(declared or map(str, matcher.hierarchy.nodes))
    frame = frame.with_columns(is_gap=label.is_in(marks).fill_null(False))
    has_labels = (~pl.col("is_gap") & (label != "")).any().over("id")
    for row in frame.filter("is_gap", label == MISSING, has_labels)["row"].head(1):
        raise HieriskError(pairs.place(row), MISSING_BESIDE_LABELS)
    each = pl.when("is_gap").then(label.replace_strict(meanings, default=None))
    frame = frame.with_columns(label=each.otherwise(pl.concat_list(label)))
    return replace(pairs, frame=frame.explode("label", empty_as_null=True), columns=names)


def _open_table(source: Source, matcher: FileLabels, options: TableOptions, shape: Shape) -> Table:
    known = partial(known_names, matcher, options)
    return open_table(source, options, known, shape=shape, skipped=NOT_SCORES)


def _from_mapping(source: Source) -> Table | None:
    """One JSON object that gives each id its labels."""
    if json_opening(source) != "{":
        return None
    whole, place = next(json_values(source, verbatim=True, first_only=True))
    if any(is_heading(key, "label") or key.casefold() == "id" for key in whole):
        return None
    ids, lists = list(whole), [v if isinstance(v, list) else [v] for v in whole.values()]
    if source.start.count("\n{") or not ids:  # JSON Lines
        return None
    if not all(isinstance(label, str) for each in lists for label in each):
        raise HieriskError(place, ": a JSON object must give each id a list of labels")
    cells = pl.DataFrame({"id": ids, "labels": pl.Series(lists, dtype=pl.List(pl.String))})
    return Table.of(source.name, Block(cells, lambda row: f"{source.name}, id {ids[row]!r}"))


def _of_best(frame: pl.DataFrame, name: str) -> pl.DataFrame:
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

    def select(self, names: Sequence[Hashable]) -> Matrix:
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


def read_labelings(path: str, hierarchy: Hierarchy | None) -> Labelings:
    """An empty label stands for none. Without a hierarchy, the file's labels are the nodes."""
    with open_source(path, whole=True) as source:
        table, block, first, second = read_two_columns(source, "outcome", "label")
        pairs = pl.DataFrame({"outcome": block.names(first), "label": block.names(second)})
        labels = [label for label in pairs["label"].unique(maintain_order=True) if label]
        if hierarchy is None:
            hierarchy = Hierarchy.from_edges([], nodes=labels)
        columns = FileLabels(hierarchy, table.name).match(labels).tolist()
        if UNKNOWN in columns:
            unknown = labels[columns.index(UNKNOWN)]
            place = block.place(pairs["label"].index_of(unknown) or 0)
            raise HieriskError(
                place, f": unknown label {unknown!r}{suggestion(unknown, hierarchy)}"
            )
    nodes = {label: hierarchy.nodes[at] for label, at in zip(labels, columns, strict=True)}
    label = pl.col("label")
    grouped = pairs.group_by("outcome", maintain_order=True).agg(label.filter(label != ""))
    by_name = {name: [nodes[cell] for cell in cells] for name, cells in grouped.rows()}
    return Labelings(table.name, hierarchy, by_name)


def read_groups(path: PathLike) -> RowOptions:
    """A table of id and group, for a guarantee that holds within groups."""
    with open_source(path, whole=True) as source:
        table, block, id, group = read_two_columns(source, "id", "group")
        ids, groups = pairs = pl.DataFrame(
            [table.ids(block, id), block.names(group).alias("group")]
        )
        differs = pairs.select(pl.struct(pl.all()).is_first_distinct()).to_series()
        for row in (differs & ~ids.is_first_distinct()).arg_true().head(1):
            raise HieriskError(block.place(row), f": {ids[row]!r} has a group already")
    return RowOptions(
        "groups", Ids(table.name, ids.filter(differs)), groups.filter(differs).to_numpy()
    )


def read_targets(path: PathLike, *, whole_names: bool = False) -> pl.Series:
    """The names in a FASTA file or the ids of a table, once each, in their order.

    UniProt's sp|P12345|NAME gives its accession, as annotations have it, unless `whole_names`.
    """
    with open_source(path, whole=True) as source:
        is_fasta = source.start.startswith(">")
        ids = _fasta_names(source, whole_names) if is_fasta else _first_column(source)
    if ids.is_empty():
        raise HieriskError(f"{source.name} has no ids")
    distinct = ids.unique(maintain_order=True).alias("id")
    if repeats := len(ids) - len(distinct):
        note(f"{source.name}: merged {counted(repeats, 'repeated id')}")
    return distinct


def _fasta_names(source: Source, whole: bool) -> pl.Series:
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


def _first_column(source: Source) -> pl.Series:
    """Or the one that a header names."""
    options = TableOptions()
    table = open_table(
        source,
        options,
        lambda row: sum(is_heading(cell, "id", "subject") for cell in row),
        skipped=NOT_SCORES,
    )
    block, at = table.read(noun="ids"), find_columns(table, ["id"], options)["id"] or 0
    ids = table.ids(block, at).cast(pl.String)
    for row in (ids == "").arg_true().head(1):
        raise HieriskError(block.place(row), ": the id is empty")
    return ids
