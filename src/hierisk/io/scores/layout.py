"""Which column of a score table holds what, judged from its first rows."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hierisk.errors import HieriskError, Option, Part, counted, listing
from hierisk.io.matching import FILE_NAME, ID, INDEX, LABEL, RANK, SCORE, FileLabels, is_heading
from hierisk.io.scores.blocks import ScoreOptions
from hierisk.io.source import Notes
from hierisk.io.tables import Table

_NUMBER = re.compile(r"[-+\u2212]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?\s*%?|nan|-?inf", re.I)
_FRACTION = re.compile(r"-?0?[.,]\d+|[\d.,]+(?:e-\d+|\s*%)", re.I)
_TRIED = 20
_NO_SCORE = ("na", "n/a", "null", "none", "?", "-")

DOUBTS = "doubts about the columns"
IF_LONG: tuple[Part, ...] = (
    ". If a row is an id, a label and a score, name their columns with ",
    Option("id_column"),
    ", ",
    Option("label_column"),
    " and ",
    Option("score_column"),
)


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
    if head.is_told:
        layout = head.long_as_told(note)
    elif options.layout != "wide":
        layout = head.long_by_name() or head.long_by_position(note)
    if layout is None and (options.layout == "long" or options.header is False):
        asked = Option("layout", "long")
        if options.header is False:
            asked = options.columns.header_option(False)
        raise HieriskError(
            f"{table.name} has {counted(table.width, 'column')}, but ",
            asked,
            " needs three, or a header that names them id, label and score",
            *(options.columns.delimiter_hint(table.width) or IF_LONG),
        )
    layout = layout or head.wide()
    used = layout.scores if isinstance(layout, WideLayout) else [layout.label, layout.score]
    unused = sorted(set(range(table.width)) - {layout.id, *used})
    has_header = isinstance(layout, WideLayout) or layout.header
    names = head.names if has_header else list(map(str, range(1, table.width + 1)))
    roles = {role: getattr(layout, role, None) for role in ("id", "label", "score")}
    options.chose(
        header=has_header,
        **{f"{role}_column": None if at is None else names[at] for role, at in roles.items()},
    )
    if isinstance(layout, LongLayout):
        head.check(layout, unused)
    if unused:
        left = listing([names[at] or "(unnamed)" for at in unused])
        note(f"{table.name}: left out {counted(len(unused), 'column')}: {left}")
    return layout


def _is(pattern: re.Pattern[str], cell: str) -> bool:
    return pattern.fullmatch(cell.strip()) is not None


class _Head:
    def __init__(self, table: Table, matcher: FileLabels | None, options: ScoreOptions) -> None:
        self.table, self.matcher, self.options = table, matcher, options
        self.columns = options.columns
        self.names, *self.rows = table.head
        self.other_than_nodes = [
            at for at, name in enumerate(self.names) if not self._is_node(name)
        ]
        self.indexes = self._named(INDEX)

    @property
    def is_told(self) -> bool:
        return self.options.label_column is not None or self.options.score_column is not None

    def long_as_told(self, note: Notes) -> LongLayout:
        """The columns that the caller left open must be the only ones that fit."""
        name, columns = self.table.name, self.columns
        if self.options.layout == "wide":
            told = "label_column" if self.options.label_column is not None else "score_column"
            raise HieriskError(
                Option(told), " is for long scores, not for ", Option("layout", "wide")
            )
        ids, label, score = (
            columns.find(role, self.names, name) for role in ("id", "label", "score")
        )
        columns.check_distinct(name, id=ids, label=label, score=score)
        free = [at for at in range(self.table.width) if at not in (ids, label, score)]
        free = [at for at in free if at not in self.indexes] or free
        if score is None:
            fractions = [at for at in free if self._holds_fractions(at)]
            named = [at for at in self._named(SCORE) if not self._holds_text(at)]
            score = self._only("score", free, named, fractions)
        free = [at for at in free if at != score]
        if label is None:
            nodes = [at for at in free if self._holds_nodes(at)]
            label = self._only("label", free, self._named(LABEL), nodes)
        free = [at for at in free if at != label] or self.indexes
        if ids is None:
            ids = self._only("id", free, self._named("id"), self._named(ID), self._named(FILE_NAME))
        return LongLayout(ids, label, score, self._has_header(ids, label, score, note))

    def long_by_name(self) -> LongLayout | None:
        labels, scores = self._named(LABEL), self._named(SCORE)
        if not labels or not scores or self.options.header is False:
            return None
        others = [at for at in range(self.table.width) if at not in (labels[0], scores[0])]
        if self.options.layout == "auto" and self._may_be_wide(labels[0], others):
            return None
        nodes = [at for at in labels if self._holds_nodes(at)]
        labels = nodes or [at for at in labels if at not in self._chosen_id()] or labels
        label = self._only("label", labels, [at for at in labels if at not in self._named(RANK)])
        others = [at for at in range(self.table.width) if at not in (label, scores[0])]
        named = [at for at in others if at not in self.indexes]
        ids = [
            at for at in (*self._chosen_id(), *self._named("id"), *self._named(ID)) if at in others
        ]
        ids = [at for at in ids if at not in labels] or ids
        ids = ids or ([self._only("id", named, self._named(FILE_NAME))] if named else others)
        return LongLayout(ids[0], label, self._only("score", scores), header=True) if ids else None

    def check(self, layout: LongLayout, unused: list[int]) -> None:
        """Complain of a guess that the first rows belie."""
        rows = self.rows if layout.header else self.table.head
        names = self.names if layout.header else range(1, self.table.width + 1)

        def distinct(*columns: int) -> int:
            return len({tuple(row[at] for at in columns) for row in rows})

        def doubt(role: str, chosen: int, rivals: list[int]) -> None:
            if rivals and getattr(self.options, f"{role}_column") is None:
                self.options.complain(
                    DOUBTS,
                    1,
                    f"{self.table.name}: {listing([names[at] for at in rivals])} could hold the "
                    f"{role}s as well as {names[chosen]!r}; name their column with ",
                    Option(f"{role}_column"),
                )

        if self.columns.lacks("id", self.names):
            unnumbered = self.columns.none_option("id")
            raise HieriskError(f"{self.table.name} is long, and so needs ids, not ", unnumbered)
        if layout.id not in self._named("id"):
            ids = [at for at in self._named(ID) if at in unused and at not in self._named(LABEL)]
            doubt("id", layout.id, [at for at in ids if distinct(at) > distinct(layout.id)])
        pairs, ranks = distinct(layout.id, layout.label), self._named(RANK)
        texts = [at for at in unused if self._holds_text(at)]
        finer = [at for at in texts if distinct(layout.id, layout.label, at) > pairs]
        if layout.label in ranks:
            finer = [at for at in texts if at in finer or at in ranks or self._holds_nodes(at)]
        swapped = self._holds_nodes(layout.id) and not any(
            self._is_node(row[layout.label], any_case=True) for row in rows
        )
        doubt("label", layout.label, [layout.id] if swapped else finer)

    def _only(self, role: str, free: list[int], *preferred: list[int]) -> int:
        """The one free column, or the one in the first of the `preferred` that has any."""
        fitting = ([at for at in group if at in free] for group in preferred)
        found = next(filter(None, fitting), free)
        if len(found) == 1:
            return found[0]
        option = Option(f"{role}_column")
        if not found:
            raise HieriskError(
                f"{self.table.name} has no column left for the {role}s; see ", option
            )
        choice = f"any of {listing([self.names[at] for at in found])} could hold the {role}s"
        raise HieriskError(f"{self.table.name}: {choice}; name one with ", option)

    def long_by_position(self, note: Notes) -> LongLayout | None:
        start = int(self.table.width == 4 and 0 in self.indexes)
        if self.table.width - start != 3:
            return None
        ids, label, score = range(start, start + 3)
        if self._chosen_id() == [label]:
            ids, label = label, ids
        in_doubt = self.options.layout == "auto" and self.options.header is not False
        if in_doubt and not self._looks_long(ids, label, score):
            return None
        return LongLayout(ids, label, score, self._has_header(ids, label, score, note))

    def _has_header(self, ids: int, label: int, score: int, note: Notes) -> bool:
        if (told := self.columns.has_header) is not None:
            return told
        first_is_data = (
            _is(_NUMBER, self.names[score])
            or self._is_node(self.names[label], any_case=not self.names[score][:1].isalpha())
            or self.names[label] in self._cells(label)
            or self.names[ids] in self._cells(ids)
            or self.names[score].strip().casefold() in _NO_SCORE
            or self.names[score].strip()[:1].isdigit()
        )
        # A frame saved without column names has their positions in that place.
        header = not first_is_data or self._is_numbered(min(ids, label))
        if header:
            names = listing([self.names[at] for at in (ids, label, score)])
            note(f"{self.table.name}: took {names} as the header of the ids, labels and scores")
        return header

    def wide(self) -> WideLayout:
        unmatched = [self.names[at] for at in self.other_than_nodes]
        if 2 * sum(_is(_FRACTION, name) for name in unmatched) >= self.table.width:
            raise HieriskError(
                f"{self.table.name}: the first row holds scores, but a wide table needs a header "
                "of labels, and a long one has three columns: id, label and score",
                *IF_LONG,
            )
        ids = self._wide_id()
        scores = [at for at in range(self.table.width) if at != ids]
        if scores and scores[0] in self.indexes and not self._holds_fractions(scores[0]):
            del scores[0]
        hint = self.columns.delimiter_hint(self.table.width)
        if not scores:
            first = f"its first row is {listing(self.names)}"
            raise HieriskError(f"{self.table.name} has no column of scores; {first}", *hint)
        # With a hierarchy, such a column is an unknown label.
        for at in filter(self._holds_text, scores[:_TRIED] if self.matcher is None else ()):
            row, cell = next(
                pair for pair in enumerate(self._cells(at)) if not _is(_NUMBER, pair[1])
            )
            fault = f", column {self.names[at]!r}: the score {cell[:60]!r} is not a number"
            raise HieriskError(self.table.place(row, header=True), fault, *(hint or IF_LONG))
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
        if self.columns.lacks("id", self.names):
            return None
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
        at = self.columns.find("id", self.names, self.table.name)
        return [] if at is None else [at]

    def _named(self, pattern: str) -> list[int]:
        return [at for at in self.other_than_nodes if is_heading(pattern, self.names[at])]

    def _is_numbered(self, start: int) -> bool:
        return self.names[start:] == ["0", "1", "2"] and self.options.scale == "probability"

    def _is_node(self, name: str, *, any_case: bool = False) -> bool:
        return self.matcher is not None and self.matcher.is_node(name, any_case=any_case)

    def _holds_nodes(self, column: int) -> bool:
        return _mostly(self._is_node(cell, any_case=True) for cell in self._cells(column) if cell)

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
