"""Which column of a score table holds what, judged from its first rows."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hierisk.errors import HieriskError, Option, counted, listing, suggestion
from hierisk.io.matching import ID, INDEX, LABEL, SCORE, FileLabels, is_heading
from hierisk.io.scores.blocks import ScoreOptions
from hierisk.io.source import Notes
from hierisk.io.tables import Table

_NUMBER = re.compile(r"[-+\u2212]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?\s*%?|nan|-?inf", re.I)
_FRACTION = re.compile(r"-?0?[.,]\d+|[\d.,]+(?:e-\d+|\s*%)", re.I)


@dataclass(frozen=True)
class WideLayout:
    id: int | None
    scores: list[int]


@dataclass(frozen=True)
class LongLayout:
    id: int
    label: int
    score: int
    header: bool


def find_layout(
    table: Table, matcher: FileLabels | None, options: ScoreOptions, note: Notes
) -> WideLayout | LongLayout:
    head = _Head(table, matcher, options)
    layout: WideLayout | LongLayout | None = None
    if options.layout != "wide":
        layout = head.long_by_name() or head.long_by_position(note)
    if layout is None and options.layout == "long":
        raise HieriskError(
            f"{table.name} has {counted(table.width, 'column')}, but ",
            Option("layout", "long"),
            " needs three, or a header that names them id, label and score",
        )
    layout = layout or head.wide()
    used = layout.scores if isinstance(layout, WideLayout) else [layout.label, layout.score]
    if unused := sorted(set(range(table.width)) - {layout.id, *used}):
        names = listing([head.names[at] or "(unnamed)" for at in unused])
        note(f"{table.name}: left out {counted(len(unused), 'column')}: {names}")
    return layout


def _is(pattern: re.Pattern[str], cell: str) -> bool:
    return pattern.fullmatch(cell.strip()) is not None


class _Head:
    def __init__(self, table: Table, matcher: FileLabels | None, options: ScoreOptions) -> None:
        self.table, self.matcher, self.options = table, matcher, options
        self.names, *self.rows = table.head
        self.other_than_nodes = [
            at for at, name in enumerate(self.names) if not self._is_node(name)
        ]
        self.indexes = self._named(INDEX)

    def long_by_name(self) -> LongLayout | None:
        labels, scores = self._named(LABEL), self._named(SCORE)
        if not labels or not scores:
            return None
        others = [at for at in range(self.table.width) if at not in (labels[0], scores[0])]
        if self.options.layout == "auto" and self._may_be_wide(labels[0], others):
            return None
        named = [at for at in others if at not in self.indexes]
        ids = [at for at in (*self._chosen_id(), *self._named(ID)) if at in others]
        if not ids and len(named) > 1:
            raise HieriskError(
                f"{self.table.name}: any of {listing([self.names[at] for at in named])} "
                "could hold the ids; name one with ",
                Option("id_column"),
            )
        if len(scores) > 1:
            raise HieriskError(
                f"{self.table.name}: any of {listing([self.names[at] for at in scores])} "
                "could hold the scores; keep only one of these columns"
            )
        ids = ids or named or others
        return LongLayout(ids[0], labels[0], scores[0], header=True) if ids else None

    def long_by_position(self, note: Notes) -> LongLayout | None:
        start = int(self.table.width == 4 and 0 in self.indexes)
        if self.table.width - start != 3:
            return None
        ids, label, score = range(start, start + 3)
        if self._chosen_id() == [label]:
            ids, label = label, ids
        if self.options.layout == "auto" and not self._looks_long(ids, label, score):
            return None
        first_is_data = (
            _is(_NUMBER, self.names[score])
            or self._is_node(self.names[label])
            or self.names[label] in self._cells(label)
            or self.names[ids] in self._cells(ids)
        )
        # A frame saved without column names has their positions in that place.
        header = not first_is_data or self._is_numbered(start)
        if header:
            names = listing([self.names[at] for at in (ids, label, score)])
            note(f"{self.table.name}: took {names} as the header of the ids, labels and scores")
        return LongLayout(ids, label, score, header)

    def wide(self) -> WideLayout:
        unmatched = [self.names[at] for at in self.other_than_nodes]
        if 2 * sum(_is(_FRACTION, name) for name in unmatched) >= self.table.width:
            raise HieriskError(
                f"{self.table.name}: the first row holds scores, but a wide table needs a header "
                "of labels, and a long one has three columns: id, label and score"
            )
        ids = self._wide_id()
        scores = [at for at in range(self.table.width) if at != ids]
        if scores and scores[0] in self.indexes and not self._holds_fractions(scores[0]):
            del scores[0]
        if not scores:
            raise HieriskError(
                f"{self.table.name} has no column of scores; its first row is {listing(self.names)}"
            )
        return WideLayout(ids, scores)

    def _may_be_wide(self, label: int, others: list[int]) -> bool:
        """Wide tables often carry each row's true label and top score as extra columns."""
        if self.matcher is not None:
            return any(self._is_node(self.names[at]) for at in others)
        return self._holds_fractions(label) or sum(map(self._holds_fractions, others)) > 1

    def _looks_long(self, ids: int, label: int, score: int) -> bool:
        if self._holds_text(score) and not _is(_NUMBER, self.names[score]):
            return False
        if self._is_node(self.names[ids]) and self._holds_fractions(ids):
            return False
        if self._holds_text(label) or (not self.rows and _is(_NUMBER, self.names[score])):
            return ids not in self.indexes or label not in self._named(ID)
        if _is(_FRACTION, self.names[score]) and not self._is_node(self.names[score]):
            return not _is(_FRACTION, self.names[label])
        if self._holds_fractions(label):
            return False
        # The middle column holds whole numbers, which may be labels or scores.
        if self.matcher is None:
            repeats = len({self.names[ids], *self._cells(ids)}) <= len(self.rows)
            return repeats and not set(self._cells(label)) <= {"0", "1"}
        if self._is_node(self.names[label]) and self._is_node(self.names[score]):
            return self.names[ids] in self._cells(ids) and not self._is_node(self.names[ids])
        return any(map(self._is_node, self._cells(label)))

    def _wide_id(self) -> int | None:
        for candidates in (self._chosen_id(), self._named("id"), self._named(ID)):
            for at in candidates:
                if self.options.id_column is not None or not self._holds_fractions(at):
                    return at
        first_row = self.rows[0] if self.rows else self.names
        suspects = (at for at in self.other_than_nodes if not _is(_NUMBER, first_row[at]))
        text = next((at for at in suspects if self._holds_text(at)), None)
        if text is not None:
            return text
        first = next((at for at in self.other_than_nodes if at in self.indexes), 0)
        if first not in self.other_than_nodes or self._holds_fractions(first):
            return None
        if first in self.indexes or self.matcher is not None:
            return first
        cells = self._cells(first)
        if self.options.scale == "probability" and not set(cells) <= {"0", "1", "0.0", "1.0"}:
            return first if all(cell.isdecimal() for cell in cells) else None
        return None

    def _chosen_id(self) -> list[int]:
        chosen = self.options.id_column
        if chosen is None:
            return []
        if chosen in self.names:
            return [self.names.index(chosen)]
        for at, name in enumerate(self.names):
            if name.strip().casefold() == chosen.casefold():
                return [at]
        raise HieriskError(
            f"{self.table.name} has no column {chosen!r}{suggestion(chosen, self.names)} for ",
            Option("id_column"),
            f"; its first row is {listing(self.names)}",
        )

    def _named(self, pattern: str) -> list[int]:
        return [at for at in self.other_than_nodes if is_heading(pattern, self.names[at])]

    def _is_numbered(self, start: int) -> bool:
        return self.names[start:] == ["0", "1", "2"] and self.options.scale == "probability"

    def _is_node(self, name: str) -> bool:
        return self.matcher is not None and self.matcher.is_node(name)

    def _cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def _holds_text(self, column: int) -> bool:
        return _mostly(not _is(_NUMBER, cell) for cell in self._cells(column) if cell)

    def _holds_fractions(self, column: int) -> bool:
        cells = self._cells(column)
        return not self._holds_text(column) and any(
            _is(_FRACTION, cell) and not self._is_node(cell) for cell in cells
        )


def _mostly(answers: Iterable[bool]) -> bool:
    return sum(1 if answer else -1 for answer in answers) > 0
