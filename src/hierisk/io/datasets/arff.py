"""The rows of an ARFF file, dense or sparse, with labels as Clus or as MEKA declares them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Line, counted, listing, note
from hierisk.io.datasets.table import MISSING, DataFile
from hierisk.io.hierarchy.arff import (
    CELL,
    PADDING,
    QUOTED,
    Attribute,
    declared_hierarchy,
    is_padded,
    read_header,
    without_comment,
)
from hierisk.io.hierarchy.request import Request
from hierisk.io.source import Lines, Source
from hierisk.io.tables import Block, Table, typed_head

_SPARSE_ENTRY = rf"\s*\d+\s+(?:{QUOTED})\s*|[^,]+"
_WEIGHT = r"\s*,\s*\{\s*([\d.eE+-]+)\s*\}$"


def read_arff_rows(source: Source, first_index: int | None) -> DataFile:
    header = read_header(source)
    attributes = _named_apart(header.attributes, source.name)
    weights: dict[int, float] = {}

    def bodies() -> Iterator[_ArffRows]:
        done = 0
        for block in source.line_blocks():
            numbers, lines = _data_lines(block, header.lines)
            if len(weighted := lines.str.contains(_WEIGHT).arg_true()):
                found = lines.gather(weighted).str.extract(_WEIGHT).cast(pl.Float64, strict=False)
                weights.update(zip(weighted + done, found.fill_null(np.nan), strict=True))
                lines = lines.str.replace(_WEIGHT, "")
            done += len(lines)
            if len(lines):
                yield _ArffRows(source.name, attributes, block.share, numbers, lines)

    if (first := next(bodies(), None)) is None:
        raise HieriskError(f"{source.name} has no rows after @data")
    each_body = partial(iter, [first]) if first.share == 1 else bodies
    is_sparse = first.lines[0].startswith("{")
    base = first_index
    if base is None:
        base = _first_index(each_body(), len(attributes)) if is_sparse else 0
    targets = [each for each in attributes if each.kind == "hierarchical"]
    name, entries = (targets[0].name, targets[0].values) if len(targets) == 1 else (None, ())
    hierarchy = declared_hierarchy(entries, Request(source)) if entries else None
    labels = [] if targets else _meka_labels(attributes, header.labels, source.name)
    sparse_names = [each.name for each in attributes if is_sparse and _is_numeric(each)]
    if labels:
        name = "labels"
        while any(each.name == name for each in attributes):
            name += "'"

    def block_of(body: _ArffRows) -> Block:
        block = body.sparse(base) if is_sparse else body.dense()
        if name is not None and is_padded(entries):
            paths = pl.nth(block.cells.columns.index(name))
            ends = paths.list.eval(pl.element().str.strip_chars().str.replace(PADDING, ""))
            block = replace(block, cells=block.cells.with_columns(ends))
        return _with_label_lists(block, labels, str(name), sparse_names) if labels else block

    start = block_of(first)
    table = Table(
        source.name,
        typed_head(start.cells),
        load=lambda _: chain([start], map(block_of, islice(each_body(), 1, None))),
    )
    numeric = {at for at, kind in enumerate(start.cells.dtypes) if kind.is_float()}
    features = (
        [each for each in sparse_names if each not in set(labels)] if labels else sparse_names
    )
    return DataFile(table, name, hierarchy, labels, numeric, features, weights=weights)


def _is_numeric(attribute: Attribute) -> bool:
    """Sparse files often declare the presence of a word as {0,1}."""
    return attribute.kind == "number" or attribute.values == ("0", "1")


def _data_lines(block: Lines, header_lines: int) -> pl.DataFrame:
    """The number and the text of each row."""
    text = pl.Series("text", block.split()).str.strip_chars()
    lines = text.to_frame().with_row_index("number", offset=block.first)
    numbers, text = lines.filter(pl.col("number") > header_lines, ~text.str.contains("^(%|$)"))
    if len(remarked := text.str.contains("%", literal=True).arg_true()):
        text = text.scatter(remarked, list(map(without_comment, text.gather(remarked))))
    is_spaced = text.str.contains(r"^[^{,][^,]*$|^[^{].*\t") & text.str.contains(r"[ \t]")
    if len(spaced := is_spaced.arg_true()):
        text = text.scatter(spaced, list(map(_with_commas, text.gather(spaced))))
    return pl.DataFrame([numbers, text])


def _with_commas(line: str) -> str:
    """Weka takes tabs and spaces for commas. Spaces stay in a value where those separate."""
    gap = r"\s*[,\t]\s*" if re.search(r"[,\t]", re.sub(QUOTED, "", line)) else " +"
    return re.sub(rf"({QUOTED})|{gap}", lambda found: found[1] or ",", line)


def _meka_labels(attributes: Sequence[Attribute], count: int, file: str) -> list[str]:
    if abs(count) > len(attributes):
        raise HieriskError(f"{file} declares -C {count}, but has only {len(attributes)} attributes")
    labels = attributes[:count] if count >= 0 else attributes[count:]
    for each in labels:
        if each.kind != "number" and sorted(each.values) != ["0", "1"]:
            raise HieriskError(
                f"{file} declares -C {count}, which makes {each.name!r} a label, but its values "
                "are not 0 and 1; MEKA's multi-target files are not read"
            )
    return [each.name for each in labels]


def _with_label_lists(block: Block, labels: list[str], name: str, sparse: list[str]) -> Block:
    """One column of lists in place of a column of 0 and 1 for each label."""
    rows, names = [], []
    for label in labels:
        if label in sparse:
            marks = pl.Series(csr_array(block.sparse)[:, [sparse.index(label)]].toarray().ravel())
        else:
            marks = block.cells[label].cast(pl.Float64)
        marks = marks.fill_nan(None)
        for row in (~marks.is_in([0.0, 1.0])).arg_true().head(1):
            raise HieriskError(block.place(row), f": the label {label!r} must be 0 or 1")
        on = marks.ne_missing(0).arg_true()
        rows += on.to_list()
        names += [MISSING + label if mark is None else label for mark in marks.gather(on)]
    lists: list[list[str]] = [[] for _ in range(len(block))]
    for row, label in zip(rows, names, strict=True):
        lists[row].append(label)
    taken = set(labels)
    kept = [at for at, feature in enumerate(sparse) if feature not in taken]
    others = [cells for cells in block.cells if cells.name not in taken]
    cells = pl.DataFrame([*others, pl.Series(name, lists, pl.List(pl.String))])
    return replace(
        block, cells=cells, sparse=None if block.sparse is None else block.sparse[:, kept]
    )


def _first_index(bodies: Iterable[_ArffRows], width: int) -> int:
    """Weka counts attributes from 0 and Clus from 1."""
    reaches_width = False
    for body in bodies:
        if (body.entries["index"] == 0).any():
            return 0
        reaches_width |= (body.entries["index"] == width).any()
    return int(reaches_width)


def _named_apart(attributes: Sequence[Attribute], file: str) -> list[Attribute]:
    seen: Counter[str] = Counter()
    named = []
    for each in attributes:
        seen[each.name] += 1
        count = seen[each.name]
        named.append(each if count == 1 else replace(each, name=f"{each.name} ({count})"))
    if repeated := [name for name, count in seen.items() if count > 1]:
        note(f"{file}: numbered the attributes that share a name: {listing(repeated)}")
    return named


@dataclass(frozen=True)
class _ArffRows:
    name: str
    attributes: list[Attribute]
    share: float
    line_numbers: pl.Series
    lines: pl.Series

    def place(self, row: int) -> Line:
        return Line(self.name, self.line_numbers[int(row)])

    def dense(self) -> Block:
        rows, width = _split(self.lines, CELL), len(self.attributes)
        for row in (rows.list.len() != width).arg_true().head(1):
            raise HieriskError(
                self.place(row),
                f" has {counted(len(rows[row]), 'value')}, but the header "
                f"declares {counted(width, 'attribute')}",
            )
        cells = _values(rows.explode(empty_as_null=False))
        columns = (
            self._column(cells.gather_every(width, at), each)
            for at, each in enumerate(self.attributes)
        )
        return Block(pl.DataFrame(list(columns)), self.place, self.share)

    def sparse(self, first_index: int) -> Block:
        rows, columns, cells = self._cells(first_index)
        numeric = np.array(list(map(_is_numeric, self.attributes)))
        chosen = numeric[columns]
        numbers = self._numbers(
            cells.filter(chosen),
            lambda at: (rows[chosen][at], self.attributes[columns[chosen][at]]),
        )
        shape = len(self.lines), len(numeric)
        matrix = csr_array((numbers, (rows[chosen], columns[chosen])), shape)[:, numeric]
        others = (
            self._filled(cells.filter(columns == at), rows[columns == at], self.attributes[at])
            for at in np.flatnonzero(~numeric)
        )
        return Block(pl.DataFrame(list(others)), self.place, self.share, matrix)

    @cached_property
    def entries(self) -> pl.DataFrame:
        inner = self.lines.str.extract(r"^\{\s*([^}].*)?\}$", 0)
        for row in (inner.is_null() | inner.str.contains(r"\}\s*,\s*\{[^{]*$")).arg_true().head(1):
            raise HieriskError(self.place(row), ": a sparse row must be {index value, ...}")
        return (
            _split(inner.str.strip_chars("{} \t"), _SPARSE_ENTRY)
            .to_frame("entry")
            .with_row_index("row")
            .explode("entry", empty_as_null=False)
            .filter(pl.col("entry") != "")
            .with_columns(
                index=pl.col("entry").str.extract(r"^\s*(\d+)\s").cast(pl.Int32, strict=False),
                value=pl.col("entry").str.replace(r"^\s*\d+\s", ""),
            )
        )

    def _cells(self, first: int) -> tuple[Array, Array, pl.Series]:
        """The row, column and text of each value of a sparse file."""
        entries, width, index = self.entries, len(self.attributes), pl.col("index")
        repeated = ~pl.struct("row", "index").is_first_distinct()
        wrong = entries.filter(
            index.is_null() | ~index.is_between(first, width + first - 1) | repeated
        )
        for row, entry in wrong.select("row", "entry").head(1).iter_rows():
            raise HieriskError(
                self.place(row),
                f": {entry.strip()[:60]!r} must be an index from {first} to "
                f"{width + first - 1} that the row has not used, then a value",
            )
        rows = entries["row"].cast(pl.Int32).to_numpy()
        return rows, entries["index"].to_numpy() - first, _values(entries["value"])

    def _filled(self, cells: pl.Series, rows: Array, attribute: Attribute) -> pl.Series:
        omitted = attribute.values[0] if attribute.kind == "nominal" and attribute.values else ""
        column = pl.repeat(omitted, len(self.lines), eager=True)
        return self._column(column.scatter(rows, cells), attribute)

    def _column(self, cells: pl.Series, attribute: Attribute) -> pl.Series:
        if attribute.kind == "number":
            numbers = self._numbers(cells, lambda row: (row, attribute))
            return pl.Series(attribute.name, numbers)
        if attribute.kind == "nominal":
            for row in (~cells.is_in(attribute.values)).arg_true().head(1):
                raise HieriskError(
                    self.place(row),
                    f": {cells[row]!r} is not among the values of "
                    f"{attribute.name!r}: {listing(attribute.values)}",
                )
        if attribute.kind == "hierarchical":
            cells = cells.fill_null(MISSING).str.extract_all("[^@]+")
        return cells.alias(attribute.name)

    def _numbers(self, cells: pl.Series, locate: Callable[[int], tuple[int, Attribute]]) -> Array:
        numbers = cells.cast(pl.Float64, strict=False)
        for at in (numbers.is_null() & cells.is_not_null()).arg_true().head(1):
            row, attribute = locate(at)
            raise HieriskError(
                self.place(row),
                f": {attribute.name!r} is numeric, "
                f"but holds {cells[at][:60]!r}; a missing value is ?",
            )
        return numbers.to_numpy()


def _split(lines: pl.Series, quoted_cell: str) -> pl.Series:
    has_quotes = lines.str.contains_any(["'", '"']).any()
    return lines.str.extract_all(quoted_cell) if has_quotes else lines.str.split(",")


def _values(cells: pl.Series) -> pl.Series:
    """Cells without padding or quotes, and null where they are missing."""
    cells = cells.str.strip_chars().replace("?", None)
    quoted = (cells.str.starts_with("'") | cells.str.starts_with('"')).arg_true()
    inner = cells.gather(quoted).str.replace(r"""^'(.*)'$|^"(.*)"$""", "${1}${2}")
    escapes = {r"\\": "\\", r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\'": "'", r"\"": '"'}
    escapes[r"\%"] = "%"
    return cells.scatter(quoted, inner.str.replace_many(escapes))
