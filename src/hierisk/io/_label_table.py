"""The (id, label) pairs of a table, whether it is long, listed or wide, or holds records."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl
from polars.exceptions import PolarsError

from hierisk.errors import HieriskError, Part, counted, listing
from hierisk.io.decisions import split_labels, unguarded
from hierisk.io.json_lines import read_records
from hierisk.io.matching import ID, INDEX, LABEL, SCORE, FileLabels, is_heading
from hierisk.io.source import Notes, Source
from hierisk.io.tables import Table, parse_numbers

_LABELS = rf"(?:true_|gold_|pred_|predicted_)?(?:{LABEL})(?:s|es)?|categories|truth"
_FOR_REVIEW = ("name", "names", "probability", "probabilities", "path", "paths", "doubt")
_WRITTEN_BY_DECODE = ("size", "rank", "score", "risk", "optimal", "lower_bound")
_ON, _OFF = ("1", "1.0", "1,0", "true", "yes"), ("0", "0.0", "0,0", "false", "no")
_CELLS_TRIED = 200
_LEAST_SHARE_OF_MARKS = 0.8

Splitter = Callable[[pl.Expr], pl.Expr]
_SPLITTERS: tuple[Splitter, ...] = (
    pl.concat_list,
    split_labels,
    *(lambda cell, mark=mark: cell.str.split(mark) for mark in ";@, "),
    # ['a', 'b'], which is how pandas saves a list.
    lambda cell: cell.str.extract_all(r"""'[^']*'|"[^"]*"|[^\s,\[\]{}]+""").list.eval(
        pl.element().str.strip_chars("'\"")
    ),
)


@dataclass(frozen=True)
class Pairs:
    frame: pl.DataFrame
    """`row`, `id` and `label`, null for an id with none; decode's `size`, `rank` or `score`."""
    place: Callable[[int], Part]


def holds_records(source: Source) -> bool:
    """Whether a file is JSON Lines, or Parquet with lists."""
    if source.kind == "text":
        return source.start().startswith('{"')
    try:
        return any(kind.is_nested() for kind in _scan(source).collect_schema().values())
    except PolarsError:
        return False


def record_pairs(source: Source) -> Pairs:
    records = read_records(source) if source.kind == "text" else None
    try:
        frame = _scan(source).collect() if records is None else records.frame
        labels = [name for name in frame.columns if is_heading(_LABELS, name)]
        ids = [name for name in frame.columns if is_heading(ID, name)]
        if not (labels and ids):
            raise HieriskError(
                f"{source.name} needs the fields id and labels, but has {listing(frame.columns)}"
            )
        frame = frame.select(
            *_extras(frame.columns),
            id=pl.col(ids[0]).cast(pl.String),
            label=pl.concat_list(labels[0]).cast(pl.List(pl.String)),
        )
    except PolarsError as error:
        raise HieriskError(f"{source.name} is damaged or truncated ({error})") from None
    frame = frame.with_row_index("row").explode("label", empty_as_null=True)
    return Pairs(frame, records.place if records else lambda row: f"{source.name}, row {row + 1}")


def _scan(source: Source) -> pl.LazyFrame:
    return pl.scan_parquet(source.path.absolute(), glob=False)


def _extras(names: list[str]) -> list[str]:
    if _is_ranking(names):
        return ["score"]
    is_k_best = names[:2] == ["id", "rank"] and "risk" in names
    return ["size"] * (names[:2] == ["id", "size"]) + ["rank"] * is_k_best


def _is_review(names: list[str]) -> bool:
    return names[0] == "id" and "doubt" in names and ("path" in names or "paths" in names)


def _is_ranking(names: list[str]) -> bool:
    return names[:4] == ["id", "rank", "label", "score"]


@dataclass
class LabelTable:
    table: Table
    matcher: FileLabels
    note: Notes

    def holds_labels(self) -> bool:
        """Whether the first rows are those of decided labels, rather than of scores."""
        if _is_ranking(self._names) or _is_review(self._names):
            return True
        if self._is_wide or self._named(SCORE):
            return False
        if self._named(_LABELS):
            return self.table.width == 2 or self._names[0] == "id"
        return self.table.width == 2 and self._has_nodes(self._column(1))

    def pairs(self) -> Pairs:
        if self._is_wide:
            return self._wide()
        if self.table.width < 2:
            raise HieriskError(f"{self.table.name} has one column; it needs ids and labels")
        return self._long()

    @cached_property
    def _names(self) -> list[str]:
        return self.table.head[0]

    @cached_property
    def _node_columns(self) -> list[int]:
        names = enumerate(self._names)
        return [at for at, name in names if self.matcher.is_node(name, any_case=True)]

    @cached_property
    def _is_wide(self) -> bool:
        """Numbers under a header of labels, unless those numbers are labels or ids themselves."""
        nodes = self._node_columns
        cells = pl.Series([row[at] for row in self.table.head[1:] for at in nodes], dtype=pl.String)
        flags = cells.str.to_lowercase().is_in((*_ON, *_OFF, ""))
        if len(nodes) < min(2, self.table.width):
            return bool(len(cells) and flags.all() and self._names[nodes[0]] not in _ON + _OFF)
        numbers = pl.Series(parse_numbers(cells))
        fractions = numbers.is_not_nan() & (numbers % 1 != 0)
        return bool((flags | fractions).sum() > _LEAST_SHARE_OF_MARKS * len(cells))

    @cached_property
    def _starts_with_data(self) -> bool:
        """Whether the first row has labels, so that an id such as "gene" is not a heading."""
        if self._is_wide or self.table.separator is None or self._names[0] == "id":
            return False
        return self._has_nodes(pl.Series(self._names[1:3], dtype=pl.String))

    def _wide(self) -> Pairs:
        others = sorted(set(range(self.table.width)) - set(self._node_columns))
        ids = [*self._named(ID), *others][:1]
        remarks = [at for at in others if at not in ids and not self._holds_numbers(at)]
        self._note_left_out(remarks)
        skipped = {*ids, *remarks, *self._named(INDEX)}
        names = {str(at): name for at, name in enumerate(self._names) if at not in skipped}
        parts, done = [], 0
        for block in self.table.batches(header=True):
            row = pl.int_range(done, done + block.height)
            id = self._ids(block[:, ids[0]]) if ids else (row + 1).cast(pl.String)
            block = block.select(*names, row=row, id=id)
            marked = block.unpivot(list(names), index=["row", "id"]).filter(pl.col("value") != "0")
            on = marked.filter(self._flags(marked["value"], marked["row"], header=True))
            parts += [
                block.select("row", "id", label=pl.lit(None, pl.String)),
                on.select("row", "id", label=pl.col("variable").replace_strict(names)),
            ]
            done += block.height
        frame = pl.concat(parts, how="vertical_relaxed")
        every_id = frame.filter(pl.col("label").is_null())["id"]
        for at in (~every_id.is_first_distinct()).arg_true().head(1):
            raise HieriskError(self.table.place(at, True), f": the id {every_id[at]!r} is repeated")
        if not ids:
            self.note(f"{self.table.name} has no id column, so rows are numbered from 1")
        return Pairs(frame, lambda row: self.table.place(row, True))

    def _long(self) -> Pairs:
        id, labels, flag, header = self._roles()
        cells = self.table.read(header)
        extras = {name: cells[:, self._names.index(name)] for name in _extras(self._names)}
        rows = pl.DataFrame({"id": self._ids(cells[:, id]), **extras}).with_row_index("row")
        parts = []
        for at in labels:
            part = rows.with_columns(label=self._split(cells[:, at], self._names[at]))
            if flag is not None:
                on = self._flags(cells[:, flag], rows["row"], header=header)
                part = part.with_columns(label=pl.when(on).then("label"))
            parts.append(part.explode("label", empty_as_null=True))
        return Pairs(pl.concat(parts), lambda row: self.table.place(row, header))

    def _roles(self) -> tuple[int, list[int], int | None, bool]:
        """The columns of the ids, of the labels and of a 0 or 1, and whether there is a header."""
        columns, labels = range(self.table.width), self._named(_LABELS)[:1]
        plain = [at for at in columns if at not in (*labels, *self._named(INDEX))]
        id = [*self._named(ID), *plain, 0][0]
        rest = [at for at in plain if at != id]
        is_decided = _is_ranking(self._names) or _is_review(self._names)
        flags = [] if is_decided else [at for at in self._named(SCORE) if at != id]
        if not (labels or flags) and len(rest) == 2:
            flags = [at for at in rest[1:] if self._holds_numbers(at)]
        rest = [at for at in rest if at not in flags]
        named = bool(labels or self._named(ID))
        labels = labels or [at for at in rest if self._has_nodes(self._column(at))] or rest[:1]
        if not labels or id in labels:
            raise HieriskError(f"{self.table.name} needs ids and labels: {listing(self._names)}")
        like_data = self._names[id] in self._column(id)[1:] or not self._names[labels[0]]
        is_data = self._starts_with_data or bool(self.table.separator and like_data and not named)
        if not (named or is_data):
            self.note(f"{self.table.name}: took {listing(self._names)} as the header")
        self._note_left_out([at for at in rest if at not in labels])
        return id, labels, next(iter(flags), None), not is_data

    def _note_left_out(self, columns: list[int]) -> None:
        expected = _WRITTEN_BY_DECODE + _FOR_REVIEW * _is_review(self._names)
        if names := [self._names[at] for at in columns if self._names[at] not in expected]:
            amount = counted(len(names), "column")
            self.note(f"{self.table.name}: left out {amount}: {listing(names)}")

    def _split(self, cells: pl.Series, name: str) -> pl.Series:
        """Each cell as a list, parted in the way that leaves the fewest cells unexplained."""
        if self.table.separator is not None and name in ("label", "labels"):
            cells = unguarded(cells)
        distinct = cells.filter(cells != "").unique(maintain_order=True)
        odd = distinct.filter(~distinct.is_in([str(node) for node in self.matcher.hierarchy]))
        sample = odd.gather_every(len(odd) // _CELLS_TRIED + 1)
        ways = (split_labels, *_SPLITTERS) if name == "labels" else _SPLITTERS
        best = min(ways, key=lambda way: self._unknown_share(sample, way, any_case=True).sum())
        return _apply(best, cells)

    def _unknown_share(
        self, cells: pl.Series, way: Splitter, *, any_case: bool = False
    ) -> pl.Series:
        is_node = partial(self.matcher.is_node, any_case=any_case)
        lists = ([label for label in row if label.strip()] for row in _apply(way, cells).to_list())
        unknown = ([not is_node(label) for label in row] for row in lists)
        return pl.Series([sum(row) / (len(row) or 1) for row in unknown], dtype=pl.Float64)

    def _has_nodes(self, cells: pl.Series) -> bool:
        """Whether any way to part these cells finds a node in one of them."""
        cells = cells.filter(cells.str.strip_chars() != "")
        return any((self._unknown_share(cells, way) < 1).any() for way in _SPLITTERS)

    def _flags(self, cells: pl.Series, rows: pl.Series, *, header: bool) -> pl.Series:
        words, numbers = cells.str.strip_chars().str.to_lowercase(), pl.Series(parse_numbers(cells))
        on = words.is_in(_ON) | (numbers == 1)
        for at in (~on & ~words.is_in(_OFF) & (numbers != 0)).arg_true().head(1):
            raise HieriskError(
                self.table.place(rows[at], header),
                f": a label must be marked 0 or 1, not {cells[at]!r}",
            )
        return on

    def _ids(self, cells: pl.Series) -> pl.Series:
        return cells if self.table.separator is None else unguarded(cells)

    def _holds_numbers(self, at: int) -> bool:
        """Whether a column has marks or scores, and so no labels."""
        cells = self._column(at)[1:]
        in_range = pl.Series(parse_numbers(cells)).is_between(0, 1)
        marks = in_range | cells.str.to_lowercase().is_in(_ON + _OFF)
        return bool(len(cells) and marks.all())

    def _column(self, at: int) -> pl.Series:
        return pl.Series([row[at] for row in self.table.head], dtype=pl.String)

    def _named(self, pattern: str) -> list[int]:
        if self._starts_with_data:
            return []
        return [
            at
            for at, name in enumerate(self._names)
            if is_heading(pattern, name) and not self.matcher.is_node(name)
        ]


def _apply(way: Splitter, cells: pl.Series) -> pl.Series:
    return cells.to_frame("cell").select(way(pl.col("cell"))).to_series()
