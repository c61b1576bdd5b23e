"""The (id, label) pairs of a table, whether it is long, listed or wide."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from hierisk.errors import HieriskError, Part, counted, listing, suggestion
from hierisk.io._label_records import LABELS, Pairs, extras, is_decided, is_ranking, is_review
from hierisk.io._marks import MARK, OFF, ON, are_marks, marked, rows_that_hold
from hierisk.io.columns import TableOptions
from hierisk.io.decisions import split_labels, unguarded
from hierisk.io.dialect import shape_of, split_row
from hierisk.io.matching import FILE_NAME, ID, INDEX, RANK, SCORE, FileLabels, is_heading
from hierisk.io.numbers import parse_numbers
from hierisk.io.scores import open_score_table
from hierisk.io.source import Notes, Source, no_notes
from hierisk.io.tables import Table

_OTHER_HEADINGS = (
    rf"{FILE_NAME}|(?:name|doc|document|sku|product|query|sequence|photo|entry|text|title"
    r"|tag|topic|code|annotation|function|type|taxon|path)s?"
)
_FOR_REVIEW = ("name", "names", "probability", "probabilities", "path", "paths", "doubt")
_WRITTEN_BY_DECODE = ("size", "rank", "score", "risk", "optimal", "lower_bound")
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


def open_label_table(
    source: Source, matcher: FileLabels, columns: TableOptions, note: Notes
) -> LabelTable:
    """Rows may list more labels than those above them, which are then no titles."""
    found = LabelTable(open_score_table(source, no_notes, columns), matcher, columns, no_notes)
    shape = {} if (titles := found.true_titles()) is None else {"titles": titles, "ragged": True}
    return LabelTable(open_score_table(source, note, columns, **shape), matcher, columns, note)


@dataclass
class LabelTable:
    table: Table
    matcher: FileLabels
    columns: TableOptions
    note: Notes

    def holds_labels(self) -> bool:
        """Whether the first rows are those of decided labels, rather than of scores."""
        if is_ranking(self._names) or is_review(self._names):
            return True
        if self._is_wide or self._named(SCORE):
            return False
        if self._named(LABELS):
            return self.table.width == 2 or self._names[0] == "id"
        return self.table.width == 2 and self._has_nodes(self._column(1))

    def pairs(self) -> Pairs:
        if self._is_wide:
            return self._wide()
        if self.table.width < 2:
            hint = self.columns.delimiter_hint(1)
            raise HieriskError(f"{self.table.name} has one column; it needs ids and labels", *hint)
        return self._long()

    def true_titles(self) -> int | None:
        """How many of the lines above are titles, if the rows may differ in length."""
        separator, titles = self.table.separator, self.table.titles
        if separator is None or self._is_wide:
            return None
        if not self._starts_with_data and (self._named(f"{ID}|{LABELS}") or self.columns.headings):
            is_listed = self.table.width == 2 and is_heading("labels|terms", self._names[1])
            return len(titles) if is_listed else None
        ids, count = self._column(0).to_list(), len(titles)
        while count and self._is_row(split_row(titles[count - 1], separator), ids):
            count -= 1
        return count

    def _is_row(self, cells: list[str], ids: list[str]) -> bool:
        first, others = cells[0].strip(), pl.Series(cells[1:], dtype=pl.String)
        if self._has_nodes(others) or ("".join(others).strip() and " " not in first):
            return True
        return any(shape_of(id) == shape_of(first) and len(id) == len(first) for id in ids)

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
        if self.columns.label_column is not None or self.columns.header is False:
            return False
        cells = pl.Series([row[at] for row in self.table.head[1:] for at in nodes], dtype=pl.String)
        flags = cells.str.to_lowercase().is_in((*ON, *OFF, ""))
        if len(nodes) < min(2, self.table.width):
            return bool(len(cells) and flags.all() and self._names[nodes[0]] not in ON + OFF)
        numbers = pl.Series(parse_numbers(cells))
        fractions = numbers.is_not_nan() & (numbers % 1 != 0)
        return bool((flags | fractions).sum() > _LEAST_SHARE_OF_MARKS * len(cells))

    @cached_property
    def _starts_with_data(self) -> bool:
        """Whether the first row has labels, so that an id such as "gene" is not a heading."""
        if (header := self.columns.has_header) is not None:
            return not header
        if self._is_wide or self.table.separator is None or self._names[0] == "id":
            return False
        told = self.columns.find_labels(self._names, self.table.name)
        cells = [self._names[at] for at in told] or self._names[1:3]
        is_bare = len(self._names) > 1 and not any(self._names[1:])
        return is_bare or self._has_nodes(pl.Series(cells, dtype=pl.String))

    def _wide(self) -> Pairs:
        others = sorted(set(range(self.table.width)) - set(self._node_columns))
        told = self.columns.find("id", self._names, self.table.name)
        ids = [*self._named("id"), *self._named(ID), *others][:1] if told is None else [told]
        if self.columns.lacks("id", self._names):
            ids = []
        remarks = [at for at in others if at not in ids and not self._holds_numbers(at)]
        self._note_left_out(remarks)
        skipped = {*ids, *remarks, *self._named(INDEX)}
        names = {str(at): name for at, name in enumerate(self._names) if at not in skipped}
        parts, done = [], 0
        for block in self.table.batches(header=True):
            row = pl.int_range(done, done + block.height)
            id = self._ids(block[:, ids[0]]) if ids else (row + 1).cast(pl.String)
            block = block.select(*names, row=row, id=id)
            cells = block.unpivot(list(names), index=["row", "id"]).filter(pl.col("value") != "0")
            on = cells.filter(marked(cells["value"], partial(self._place, cells["row"])))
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

    def _place(self, rows: pl.Series, at: int) -> Part:
        return self.table.place(rows[at], header=True)

    def _long(self) -> Pairs:
        name = self.table.name
        mark = self.columns.find("mark", self._names, name)
        labels = self._label_columns(mark)
        id = self._id_column([*labels, mark])
        self.columns.check_distinct(name, id=id, label=labels[0] if labels else None, mark=mark)
        spare = [at for at in range(self.table.width) if at not in (id, mark, *labels)]
        if not labels:
            labels, spare, mark = self._by_position(spare, mark)
        header = self._has_header(id, labels[0])
        cells, place = self.table.read(header), partial(self.table.place, header=header)
        if self.columns.label_column is None:
            labels += self._further_labels(cells, labels, spare, header)
        spare = [at for at in spare if at not in labels]
        holds = self._holds(cells, mark, spare, header)
        if id is None:
            self.note(f"{name} has no id column, so rows are numbered from 1")
        numbers = pl.int_range(1, cells.height + 1, eager=True).cast(pl.String)
        more = {extra: cells[:, self._names.index(extra)] for extra in extras(self._names)}
        ids = numbers if id is None else self._ids(cells[:, id])
        rows, parts = pl.DataFrame({"id": ids, **more}).with_row_index("row"), []
        for at in labels:
            part = rows.with_columns(label=self._split(cells[:, at], self._names[at]))
            if holds is not None:
                part = part.with_columns(label=pl.when(holds).then("label")).filter(
                    holds.is_not_null()
                )
            parts.append(part.explode("label", empty_as_null=True))
        return Pairs(pl.concat(parts), place)

    def _label_columns(self, mark: int | None) -> list[int]:
        """Those that the caller or the header names."""
        if told := self.columns.find_labels(self._names, self.table.name):
            return told
        named = [at for at in self._named(LABELS) if at != mark]
        if len(named) > 1 and not is_decided(self._names):
            named = [at for at in named if self._has_nodes(self._column(at)[1:])] or named[:1]
            if len(named) > 1 and not is_heading("labels?|term", self._names[named[0]]):
                raise self._choice("label", named)
        return named[:1]

    def _id_column(self, taken: list[int | None]) -> int | None:
        if self.columns.id_column is not None:
            return self.columns.find("id", self._names, self.table.name)
        marks = [at for at in self._named(MARK) if are_marks(self._column(at)[1:])]
        free = [at for at in range(self.table.width) if at not in (*taken, *marks)]
        for pattern in ("id", ID, FILE_NAME):
            named = [at for at in self._named(pattern) if at in free]
            named = [at for at in named if at not in self._named(LABELS)]
            variety = [self._column(at).n_unique() for at in named]
            if named and variety[0] < max(variety):
                raise self._choice("id", named)
            if named:
                return named[0]
        plain = [at for at in free if at not in self._named(INDEX)]
        if not (first := [*plain, *free][:1]):
            raise HieriskError(f"{self.table.name} needs ids and labels: {listing(self._names)}")
        if len(plain) > 1 and self._named(LABELS):
            self.note(
                f"{self.table.name}: took {self._names[first[0]]!r} as the ids; name others with ",
                self.columns.option("id_column"),
                ", or number the rows with ",
                self.columns.none_option("id"),
            )
        return first[0]

    def _by_position(
        self, spare: list[int], mark: int | None
    ) -> tuple[list[int], list[int], int | None]:
        """The columns of labels, those left over, and that of the marks."""
        free = [at for at in spare if at not in (*self._named(INDEX), *self._named(SCORE))]
        unnamed = self._starts_with_data or not any(
            self._names[at][:1].isalpha() for at in free[1:]
        )
        if (
            self.columns.mark_column is None
            and len(free) == 2
            and unnamed
            and self._holds_numbers(free[1])
        ):
            mark = free.pop()
        labels = [at for at in free if self._has_nodes(self._column(at))] or free[:1]
        if not labels:
            raise HieriskError(f"{self.table.name} needs ids and labels: {listing(self._names)}")
        return labels, [at for at in spare if at not in (*labels, mark)], mark

    def _has_header(self, id: int | None, label: int) -> bool:
        """A first row with no label is a header, unless it looks like the rows below."""
        if self._starts_with_data:
            return False
        if self.columns.has_header or self.table.separator is None:
            return True
        name, first = self.table.name, self._names[label]
        if self._named(f"{ID}|{LABELS}"):
            return True
        own, *ids = self._column(id or 0)
        if own in ids or not first:
            return False
        # Among ids of a letter or two, a word stands out.
        alike = shape_of(own) in map(shape_of, ids) and max(2, *map(len, ids)) >= min(len(own), 3)
        coded = re.search(r"\d", first) and shape_of(first) in map(
            shape_of, self._column(label)[1:]
        )
        mistyped = alike or coded or suggestion(first, self.matcher.hierarchy.nodes)
        if mistyped and not self._named(_OTHER_HEADINGS):
            advice = self.columns.header_option(True), " makes it the header"
            self.note(
                f"{name}: took the first row as data, though {first!r} is no label; ", *advice
            )
            return False
        advice = self.columns.header_option(False), " makes it data"
        self.note(f"{name}: took {listing(self._names)} as the header; ", *advice)
        return True

    def _further_labels(
        self, cells: pl.DataFrame, labels: list[int], spare: list[int], header: bool
    ) -> list[int]:
        """Where a row has more cells than the first, they are labels too."""
        later = [at for at in spare if at > labels[0]]
        if header and labels[0] in self._named(RANK):
            finer = [
                at for at in later if self._names[at] and self._has_nodes(self._column(at)[1:])
            ]
            if finer:
                raise self._choice("label", [labels[0], *finer])
        listed = (at for at in later if not self._names[at] or (not header and "" in cells[:, at]))
        return [at for at in listed if not are_marks(cells[:, at])]

    def _holds(
        self, cells: pl.DataFrame, mark: int | None, spare: list[int], header: bool
    ) -> pl.Series | None:
        """Which rows assert their labels, if not all do."""
        place = partial(self.table.place, header=header)
        names = {self._names[at] if header else str(at + 1): at for at in spare}
        names = {name: at for name, at in names.items() if at not in self._named(INDEX)}
        holds, used = None if mark is None else marked(cells[:, mark], place), list[str]()
        if holds is None and not is_decided(self._names):
            others = {name: cells[:, at] for name, at in names.items()}
            holds, used = rows_that_hold(others, self.columns, self.table.name, place, self.note)
        self._note_left_out([at for name, at in names.items() if name not in used])
        return holds

    def _choice(self, role: str, columns: list[int]) -> HieriskError:
        return HieriskError(
            f"{self.table.name}: any of {listing([self._names[at] for at in columns])} could hold "
            f"the {role}s; name {'one' if role == 'id' else 'one, or several with commas,'} with ",
            self.columns.option(f"{role}_column"),
        )

    def _note_left_out(self, columns: list[int]) -> None:
        expected = _WRITTEN_BY_DECODE + _FOR_REVIEW * is_review(self._names)
        if names := [self._names[at] for at in columns if self._names[at] not in expected]:
            amount = counted(len(names), "column")
            self.note(f"{self.table.name}: left out {amount}: {listing(names)}")

    def _split(self, cells: pl.Series, name: str) -> pl.Series:
        """Each cell as a list, parted in the way that leaves the fewest cells unexplained."""
        if self.table.separator is not None and name in ("label", "labels"):
            cells = unguarded(cells)
        if (separator := self.columns.label_separator) is not None:
            return cells.str.split(separator)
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

    def _ids(self, cells: pl.Series) -> pl.Series:
        return cells if self.table.separator is None else unguarded(cells)

    def _holds_numbers(self, at: int) -> bool:
        """Whether a column has marks or scores, and so no labels."""
        cells = self._column(at)[1:]
        in_range = pl.Series(parse_numbers(cells)).is_between(0, 1)
        marks = in_range | cells.str.to_lowercase().is_in(ON + OFF)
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
