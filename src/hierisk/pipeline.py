"""Batches of rows: the one join by id, and the one loop that decodes them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from hierisk._core.arrays import Array, Matrix, is_sparse, stack
from hierisk._core.numbering import Numbering
from hierisk.errors import HieriskError, Option, Part, Row, counted, listing, renaming_rows, warn

if TYPE_CHECKING:
    from hierisk.decoding import Decision, Decoder

ABSENT = -1
"""The row of an id that a table lacks."""

Unpredicted = Literal["auto", "skip", "empty"]
"""What becomes of a true id with no prediction. With "auto" it counts, as a row with no scores, if
that is how the predictions' form would show such a row: a long file has no line for it."""
_BLANK_ROWS = 2**14

Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
"""Works as `map` does."""


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of scores, features or labels, with what the decoder takes for each."""

    ids: pl.Series
    values: Any
    require: Matrix | None = None
    forbid: Matrix | None = None
    groups: Array | None = None
    is_numbered: bool = False
    """Whether the rows have no ids of their own, so that `ids` only counts them from 1."""
    truth_rows: Array | None = None
    """After `TruthJoin`, each row's place among the true labels."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def by_row(self) -> dict[str, Any]:
        """The keywords of `Decoder.decode` and `Decoder.fit` that have a value for each row."""
        given = {"require": self.require, "forbid": self.forbid, "groups": self.groups}
        return {name: value for name, value in given.items() if value is not None}

    def __getitem__(self, rows: slice | Array) -> Batch:
        by_row = {name: value[rows] for name, value in self.by_row.items()}
        if self.truth_rows is not None:
            by_row["truth_rows"] = self.truth_rows[rows]
        return replace(self, ids=self.ids[rows], values=self.values[rows], **by_row)


def as_one_batch(batches: Iterable[Batch]) -> Batch:
    first, *others = every = list(batches)
    if not others:
        return first
    joined = {name: stack([batch.by_row[name] for batch in every]) for name in first.by_row}
    if first.truth_rows is not None:
        joined["truth_rows"] = np.concatenate([batch.truth_rows for batch in every])
    values = stack([batch.values for batch in every])
    ids = pl.concat((batch.ids.to_frame("id") for batch in every), how="vertical_relaxed")["id"]
    return replace(first, ids=ids, values=values, **joined)


def row_numbers(count: int, before: int = 0) -> pl.Series:
    return pl.int_range(before + 1, before + count + 1, eager=True).alias("id")


def take_rows(matrix: Matrix, rows: Array) -> Matrix:
    """These rows of a matrix, with zeros for each that is ABSENT."""
    if (rows == ABSENT).any():
        blank = csr_array if is_sparse(matrix) else np.zeros
        matrix = stack([matrix, blank((1, matrix.shape[1]), dtype=matrix.dtype)])
    return matrix[np.where(rows == ABSENT, matrix.shape[0] - 1, rows)]


@dataclass(frozen=True)
class Ids:
    """The distinct ids of a table that is held in memory. The id 7 is "7"."""

    name: str
    values: pl.Series
    is_numbered: bool = False

    @classmethod
    def of(cls, name: str, ids: Iterable[Hashable]) -> Ids:
        values = pl.Series([str(id) for id in ids], dtype=pl.String)
        return cls(name, values, isinstance(ids, RowNumbers) and _counts(values, "1"))


class RowNumbers(list[Hashable]):
    """The ids that a reader gives to the rows of a file that has none."""


class Join:
    """Finds the rows of a table in memory for ids that come in batches.

    Where either side has no ids, rows are paired by position. That needs equally many rows, and on
    the other side no ids, or ids that just count the rows.
    """

    def __init__(self, table: Ids, other: str) -> None:
        self.table, self.other = table, other
        self._ids, self._numbering = table.values.cast(pl.String), Numbering()
        self._numbering.number(self._ids)
        self._met = np.zeros(len(self._ids), bool)
        self._unmatched = pl.Series(dtype=pl.String)
        self._first: list[str] = []
        self._count, self._by_position = 0, table.is_numbered

    def rows(self, ids: pl.Series, is_numbered: bool = False) -> Array:
        """The table's row for each of the next ids, or ABSENT."""
        ids, before = ids.cast(pl.String), self._count
        self._first, self._count = self._first or ids.head(5).to_list(), before + len(ids)
        self._by_position |= is_numbered
        if self._by_position:
            own_counts = before > 0 or _counts(self._ids, self._ids[0])
            if not (own_counts and _counts(ids, self._first[0], before)):
                raise self._cannot_pair("the ids of the other do not just count its rows")
            rows: Array = np.arange(before, self._count)
        else:
            rows = self._numbering.number(ids)
        rows = np.where(rows < len(self._ids), rows, ABSENT)
        self._met[rows[rows != ABSENT]] = True
        self._unmatched.append(ids.filter(rows == ABSENT))
        return rows

    def finish(self) -> tuple[pl.Series, Array]:
        """Once all have come: the ids that the table lacks, and its rows that no id met."""
        size, unmet = len(self._ids), np.flatnonzero(~self._met)
        if self._by_position and self._count != size:
            raise self._cannot_pair(f"they have {self._count:,} and {size:,} rows")
        if len(unmet) == size:
            raise HieriskError(
                f"{self.other} and {self.table.name} have no id in common: the one begins with "
                f"{listing(self._first)}, and the other has {listing(self._ids)}"
            )
        odd = {*self._unmatched.head(2), *self._ids.gather(unmet[:2])}
        if self._count == size and odd == {"0", str(size)} and _is_a_range(self._ids):
            raise HieriskError(
                f"{self.other} and {self.table.name} both count their rows, but one from 0 and the "
                "other from 1, so each row would meet its neighbour. Give both the same ids, or "
                "pair them by position by giving 'none' as the id column of either"
            )
        return self._unmatched, unmet

    def _cannot_pair(self, cause: str) -> HieriskError:
        bare = self.table.name if self.table.is_numbered else self.other
        return HieriskError(
            f"{self.other} and {self.table.name} cannot be paired: {bare} has no ids, and {cause}. "
            f"The one begins with {listing(self._first)}, and the other with "
            f"{listing(self._ids.head(5))}. Give both a column of ids, or if their rows are in the "
            "same order, give 'none' as the id column of the one that has ids"
        )


def _counts(ids: pl.Series, first: str, before: int = 0) -> bool:
    """Whether these continue a count of rows that began at `first`, which is 0 or 1."""
    start = before + (first == "1")
    return bool((ids == pl.int_range(start, start + len(ids), eager=True).cast(pl.String)).all())


def _is_a_range(ids: pl.Series) -> bool:
    return ids.cast(pl.Int64, strict=False).fill_null(-1).is_between(0, len(ids)).all()


def join_by_id(table: Ids, other: Ids) -> tuple[Array, Array]:
    """The table's row for each of the other's ids, or ABSENT, and the rows that no id met."""
    join = Join(table, other.name)
    return join.rows(other.values, other.is_numbered), join.finish()[1]


@dataclass(frozen=True)
class Truth:
    """The ids of the true labels. Only the rows in `kept` count, if nothing is known of others."""

    ids: Ids
    unpredicted: Unpredicted = "auto"
    kept: Array | None = None

    @property
    def kept_ids(self) -> pl.Series:
        return self.ids.values if self.kept is None else self.ids.values.gather(self.kept)

    def fills(self, omits_empty: bool) -> bool:
        """Whether a true id counts that has no prediction."""
        return omits_empty if self.unpredicted == "auto" else self.unpredicted == "empty"


class TruthJoin:
    """Gives the rows of predictions their `truth_rows`, which is ABSENT where there is no truth."""

    def __init__(self, truth: Truth, name: str) -> None:
        self._truth, self._join = truth, Join(truth.ids, name)
        self.without_truth = pl.Series(dtype=pl.String)
        self.predicted = np.zeros(len(truth.kept_ids), bool)

    def __call__(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        place = np.full(len(self._truth.ids.values) + 1, ABSENT)
        kept = slice(-1) if self._truth.kept is None else self._truth.kept
        place[kept] = np.arange(len(self.predicted))
        for batch in batches:
            rows = place[self._join.rows(batch.ids, batch.is_numbered)]
            self.predicted[rows[rows != ABSENT]] = True
            self.without_truth.append(batch.ids.cast(pl.String).filter(rows == ABSENT))
            yield replace(batch, truth_rows=rows)
        self._join.finish()
        if not self.predicted.any():
            raise HieriskError(f"{self._join.other} and the truth have no id in common")

    def with_unpredicted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The joined batches, and then the true ids that they lack, with no scores."""
        for batch in self(batches):
            yield batch
        absent = np.flatnonzero(~self.predicted)
        for rows in np.split(absent, range(_BLANK_ROWS, len(absent), _BLANK_ROWS)):
            if len(rows):
                blank = take_rows(batch.values[:1], np.full(len(rows), ABSENT))
                yield Batch(self._truth.kept_ids.gather(rows), blank, truth_rows=rows)

    def report(self, fills: bool) -> None:
        name, absent = self._join.other, self._truth.kept_ids.filter(~self.predicted)
        if len(spare := self.without_truth):
            warn(f"{name}: left out {counted(len(spare), 'id')} with no truth: {listing(spare)}")
        if not len(absent):
            return
        fate: list[Part] = [
            "They are left out; to count them, use ",
            Option("unpredicted", "empty"),
        ]
        if fills:
            fate = ["They count, as rows with no scores; if the model was never run on them, use "]
            fate.append(Option("unpredicted", "skip"))
        share = f"{len(absent):,} of {counted(len(self.predicted), 'true id')}"
        warn(f"{name} has no prediction for {share}: {listing(absent)}. ", *fate)


@dataclass(frozen=True)
class RowOptions:
    """A table in memory with the `require`, `forbid` or `groups` of some ids."""

    keyword: str
    ids: Ids
    values: Any

    def attach(self, batches: Iterable[Batch], name: str = "the rows") -> Iterator[Batch]:
        """Each row needs a group. A label that is required or forbidden needs its row."""
        join, file, rows_met, count = Join(self.ids, name), self.ids.name, 0, 0
        for batch in batches:
            rows = join.rows(batch.ids, batch.is_numbered)
            rows_met, count = rows_met + int((rows != ABSENT).sum()), count + len(rows)
            if self.keyword != "groups":
                yield replace(batch, **{self.keyword: take_rows(self.values, rows)})
            elif len(lacking := batch.ids.filter((rows == ABSENT) & (batch.truth_rows != ABSENT))):
                amount = counted(len(lacking), "id")
                raise HieriskError(f"{file} has no group for {amount}: {listing(lacking)}")
            else:
                yield replace(batch, groups=self.values[rows])
        unmet = self.ids.values.gather(join.finish()[1])
        if self.keyword == "groups":
            return
        if len(unmet):
            raise HieriskError(
                f"{file}: no row has {counted(len(unmet), 'id')} of this file: {listing(unmet)}. "
                "Correct the ids or remove their lines, as their labels would not be enforced"
            )
        warn(f"{file}: applies to {rows_met:,} of {counted(count, 'row')}")


def with_row_options(batches: Iterable[Batch], tables: Iterable[RowOptions]) -> Iterable[Batch]:
    for table in tables:
        batches = table.attach(batches)
    return batches


def rows_with_truth(
    batches: Iterable[Batch], truth: Truth, name: str, fills: bool, tables: Iterable[RowOptions]
) -> Batch:
    """The rows that have truth as one batch. With `fills`, there is one for every true id."""
    join = TruthJoin(truth, name)
    every = with_row_options(join.with_unpredicted(batches) if fills else join(batches), tables)
    whole = as_one_batch(batch[np.flatnonzero(batch.truth_rows != ABSENT)] for batch in every)
    join.report(fills)
    return whole


@dataclass(frozen=True)
class Step:
    """Decodes one batch. It holds no open file, so it can go to another process."""

    decoder: Decoder
    as_posterior: Callable[[Any], Any]
    """What the decoder is given for the values of a batch."""
    k: int = 1
    review: bool = False

    def __call__(self, batch: Batch) -> Decision:
        return self.decide(self.as_posterior(batch.values), batch)

    def decide(self, posterior: Any, batch: Batch) -> Decision:
        return self.decoder.decode(posterior, **batch.by_row, k=self.k, review=self.review)


def run_batches(
    work: Callable[[Batch], Result],
    batches: Iterable[Batch],
    *,
    together: bool = False,
    mapper: Mapper = map,
) -> Iterator[Result]:
    """The result of each batch in turn, or with `together` that of all rows as one."""
    return mapper(partial(_step, work), _numbered([as_one_batch(batches)] if together else batches))


def tally_batches(
    tally: Callable[[Any, int], Any],
    as_posterior: Callable[[Any], Any],
    batches: Iterable[Batch],
    mapper: Mapper = map,
) -> Any:
    """What stands for all the scores in `adapt`, `prevalence` or `drift`. See `tallier`."""
    return reduce(add, mapper(partial(_tally, tally, as_posterior), _numbered(batches)))


def _tally(
    tally: Callable[[Any, int], Any], as_posterior: Callable[[Any], Any], item: tuple[Batch, int]
) -> Any:
    return run_batch(lambda batch: tally(as_posterior(batch.values), item[1]), *item)


def _numbered(batches: Iterable[Batch]) -> Iterator[tuple[Batch, int]]:
    start = 0
    for batch in batches:
        yield batch, start
        start += len(batch)


def _step(work: Callable[[Batch], Result], item: tuple[Batch, int]) -> Result:
    return run_batch(work, *item)


def run_batch(work: Callable[[Batch], Result], batch: Batch, start: int = 0) -> Result:
    """Messages name a row by its id and its place among all rows, of which `start` came before."""

    def named(row: Row) -> Row:
        return replace(row, index=start + row.index, id=batch.ids[row.index])

    with renaming_rows(named):
        return work(batch)
