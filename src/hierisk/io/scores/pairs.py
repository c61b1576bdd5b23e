"""Scores that come as labels with their numbers, in JSON or fastText's lines, as a long table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import polars as pl

from hierisk.errors import HieriskError, Line, Option, Part, listing, note
from hierisk.io.columns import NONE, TableOptions, find_columns, headed, is_heading
from hierisk.io.documents import json_values
from hierisk.io.fasttext import scored_labels
from hierisk.io.scores.blocks import ScoreOptions
from hierisk.io.source import Source
from hierisk.io.tables import Table, pair_table

_CONTAINERS = (
    *("predictions", "responses", "results", "outputs", "data", "items", "rows", "records"),
    *("images", "scores"),
)
_DEEPEST_KEY = 3
_FASTTEXT_PREFIX = "__label__"
_FASTTEXT_OFFSET = 1e-5
_SCHEMA = {"row": pl.Int64, "id": pl.String, "label": pl.String, "score": pl.String}

Path = tuple[str, ...]


def fasttext_pairs(source: Source, options: ScoreOptions) -> Table:
    options.table.refuse(source.name, "fastText's output")
    cells = scored_labels(source).rename({"line": "row"})
    cells = cells.with_columns(id=pl.col("row").cast(pl.Int64))
    cells = _without_offset(cells) if options.are_classes else cells
    return pair_table(source.name, cells, partial(Line, source.name), numbered=True)


def _without_offset(cells: pl.DataFrame) -> pl.DataFrame:
    """fastText adds 1e-5 to each probability, which takes a whole softmax past 1."""
    score = pl.col("score").cast(pl.Float64, strict=False)
    lower = (score - _FASTTEXT_OFFSET).clip(0).cast(pl.String)
    is_over = score.sum().over("row") > 1
    return cells.with_columns(score=pl.when(is_over & (score > 0)).then(lower).otherwise("score"))


class _Row(NamedTuple):
    value: Any
    place: Part
    id: str | None = None


@dataclass(frozen=True)
class _PairKeys:
    """Where a row has its pairs. Without a label and a score, it has a mapping or pairs there."""

    path: Path
    label: str | None = None
    score: str | None = None

    def __str__(self) -> str:
        keys = [".".join((*self.path, key)) for key in (self.label, self.score) if key is not None]
        return " with ".join(keys) or ".".join(self.path) or "each row"

    def held(self, row: Any) -> Any:
        for key in self.path:
            row = row[key]
        return row

    def is_single(self, row: Any) -> bool:
        held = self.held(row)
        return (
            bool(self.label) and isinstance(held, dict) and not isinstance(held[self.label], list)
        )

    def pairs(self, row: Any, id_key: str | None) -> list[tuple[Any, Any]]:
        held = self.held(row)
        if self.label is None and isinstance(held, dict):
            return [pair for pair in held.items() if self.path or pair[0] != id_key]
        if self.label is None:
            return [(label, score) for label, score in map(_list, _list(held))]
        if isinstance(held, list):
            return [(item[self.label], item[self.score]) for item in held]
        if self.is_single(row):
            return [(held[self.label], held[self.score])]
        return list(zip(_list(held[self.label]), _list(held[self.score]), strict=True))


def json_pairs(source: Source, options: ScoreOptions) -> Table:
    file, given = source.name, options.table
    given.refuse(file, "JSON", but=("id_column", "label_column", "score_column"))
    rows = _rows(source, options)
    keys = _choose_keys(rows, given, file)
    id_key = None if rows[0].id is not None else _id_key(rows[0].value, keys, given, file)
    if keys.label is not None and given.label_column is None:
        note(f"{file}: took {keys} as the labels and their scores")
    numbered = id_key is None and rows[0].id is None
    cells: list[tuple[int, str, str | None, str | None]] = []
    seen: set[str] = set()
    for at, row in enumerate(rows):
        try:
            id = str(at + 1) if numbered else _name(row.id if id_key is None else row.value[id_key])
            pairs = [(_name(label), str(score)) for label, score in keys.pairs(row.value, id_key)]
        except (KeyError, TypeError, ValueError, AttributeError):
            wanted = f"{'' if id_key is None else f'{id_key}, and '}labels and scores in {keys}"
            raise HieriskError(row.place, f" is not like the other rows, with {wanted}") from None
        if id in seen and not keys.is_single(row.value):
            raise HieriskError(row.place, f": the id {id!r} is repeated; see ", Option("id_column"))
        seen.add(id)
        cells += [(at, id, *pair) for pair in pairs] or [(at, id, None, None)]
    frame = pl.DataFrame(cells, schema=_SCHEMA, orient="row")
    if frame["label"].str.starts_with(_FASTTEXT_PREFIX).all():  # from fastText's Python module
        frame = frame.with_columns(pl.col("label").str.strip_prefix(_FASTTEXT_PREFIX))
        frame = _without_offset(frame) if options.are_classes else frame
    frame = frame.cast({"id": pl.Int64}) if numbered else frame
    return pair_table(file, frame, [row.place for row in rows].__getitem__, numbered)


def has_scores(row: Any) -> bool:
    """Whether a value of JSON gives labels their scores."""
    return bool(_surest_keys(row, TableOptions()))


def _rows(source: Source, options: ScoreOptions) -> list[_Row]:
    file, documents = source.name, [_Row(*document) for document in json_values(source)]
    if len(documents) != 1:
        return documents
    whole = documents[0].value
    if isinstance(whole, dict) and not _is_name(whole.get(options.table.id_column or "id")):
        inner = [each for key, each in whole.items() if key.lower() in _CONTAINERS and _nests(each)]
        whole = inner[0] if len(inner) == 1 else whole
    own = [keys for keys in _surest_keys(whole, options.table) if not keys.path]
    if isinstance(whole, dict) and _nests(whole) and not own:
        return _by_key(whole, file, options)
    if not isinstance(whole, list) or (own and _is_one_row(whole, own[0], file, options)):
        return [_Row(whole, documents[0].place)]
    return [_Row(row, f"{file}, row {at}") for at, row in enumerate(whole, 1)]


def _by_key(whole: dict[str, Any], file: str, options: ScoreOptions) -> list[_Row]:
    """An object of rows by id; or of columns by label, which is how pandas saves a frame."""
    first = next(iter(whole.values()), None)
    is_counted = isinstance(first, dict) and list(first) == list(map(str, range(len(first) or 1)))
    if "id" in whole or (options.layout == "wide" and isinstance(first, dict)):
        try:
            rows = {at: {key: column[at] for key, column in whole.items()} for at in first or ()}
        except (KeyError, TypeError, IndexError):
            raise HieriskError(
                f"{file}: each column must be an object with the same keys"
            ) from None
        return [_Row(r, f"{file}, row {at}", None if "id" in r else at) for at, r in rows.items()]
    if is_counted and options.layout == "auto":
        raise HieriskError(
            f"{file}: each of {listing(whole)} holds keys that count from 0. If those are rows, as "
            "pandas saves a frame, pass ",
            Option("layout", "wide"),
            "; if they are labels, pass ",
            Option("layout", "long"),
        )
    return [_Row(row, f"{file}, id {id!r}", id) for id, row in whole.items()]


def _is_one_row(whole: list[Any], keys: _PairKeys, file: str, options: ScoreOptions) -> bool:
    """A pipeline gives a list of pairs for one input, and also for the best label of several."""
    if _id_key(whole[0], keys, options.table, file):
        return False
    if options.layout != "auto" or len(whole) == 1:
        return options.layout == "wide" or keys.label is None
    try:
        if len({label for label, _ in keys.pairs(whole, None)}) < len(whole):
            return False  # one row cannot have a label twice
    except (KeyError, TypeError, ValueError):
        return False
    raise HieriskError(
        f"{file} is one list of labels with scores: ",
        Option("layout", "wide"),
        " takes them as one row, and ",
        Option("layout", "long"),
        " takes each label as a row of its own",
    )


def _choose_keys(rows: list[_Row], given: TableOptions, file: str) -> _PairKeys:
    # The first rows may all be empty.
    found = next(filter(None, (_surest_keys(row.value, given) for row in rows)), [])
    if len(found) == 1:
        return found[0]
    first = rows[0].value if rows else None
    keys = [".".join((*path, key)) for path, each in _objects(first, ()) for key in each]
    cause = f"any of {listing(list(map(str, found)))} could be meant"
    raise HieriskError(
        f"{file} is JSON, but {cause if found else 'no labels with scores were found in it'}. ",
        f"Among {listing(keys, 10) or 'its keys'}, name theirs with ",
        Option("label_column"),
        " and ",
        Option("score_column"),
    )


def _objects(value: Any, path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each object in a row with the keys that lead to it. The first stands for a list of them."""
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict):
        yield path, first
        for key, each in first.items() if first is value and len(path) < _DEEPEST_KEY else ():
            yield from _objects(each, (*path, key))


def _surest_keys(row: Any, given: TableOptions) -> list[_PairKeys]:
    """A row may give its best label beside all of them, and other numbers beside its scores."""
    ranked: list[tuple[int, _PairKeys]] = [(0, _PairKeys(()))] if _are_pairs(row) else []
    told = {given.label_column, given.score_column} - {None}
    for path, item in _objects(row, ()):
        labels, scores = (_named(role, item, path, given) for role in ("label", "score"))
        for label, score in product(labels, scores):
            if label != score and isinstance(item[label], list) == isinstance(item[score], list):
                keys = _PairKeys(path, label, score)
                ranked.append((int(keys.is_single(row)), keys))
        if isinstance(_PairKeys(path).held(row), list):
            continue
        for key, each in item.items():
            is_named = key in told or (not told and is_heading(key, "score", "label"))
            if (_are_pairs(each) and (is_named or not told)) or (is_named and _is_mapping(each)):
                ranked.append((0, _PairKeys((*path, key))))
        numbers = {k: v for k, v in item.items() if path or not _may_be_id(k, v, given)}
        if not told and _is_mapping(numbers):
            ranked.append((2 if path else 3, _PairKeys(path)))
    return [keys for rank, keys in ranked if rank == min(rank for rank, _ in ranked)]


def _named(role: str, item: dict[str, Any], path: Path, given: TableOptions) -> list[str]:
    """The keys for a role, among those that hold a name or a number, or a list of them."""
    firsts = {k: v[0] if isinstance(v, list) and v else v for k, v in item.items()}
    keys = [key for key, first in firsts.items() if _is_name(first)]
    if (name := given.column(role)) is not None:
        return [key for key in keys if name in (key, ".".join((*path, key)))]
    lists = [key for key in keys if isinstance(item[key], list)]
    groups = lists, [key for key in keys if key not in lists]
    return [group[at] for group in groups for at in headed(group, role)]


def _id_key(row: Any, keys: _PairKeys, given: TableOptions, file: str) -> str | None:
    """A row with one label needs an id to gather it with others, so a weaker name will do."""
    record = row if isinstance(row, dict) else {}
    taken = () if keys.path else (keys.label, keys.score)
    names = [key for key, value in record.items() if key not in taken and _is_name(value)]
    if given.id_column is None:
        names = [key for key in names if _may_be_id(key, record[key], given)]
    if not names and given.id_column in (None, NONE):
        return None
    roles = ["id", "subject"] if keys.label is None or keys.is_single(row) else ["id"]
    columns = find_columns(Table(file, [names or [""]]), roles, given)
    return next((names[at] for at in columns.found.get("id", columns.all("subject"))), None)


def _may_be_id(key: str, value: Any, given: TableOptions) -> bool:
    return key == given.id_column or (
        type(value) in (str, int) and is_heading(key, "id", "subject")
    )


def _are_pairs(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    shapes = [str, float], [str, int], [int, float]
    return isinstance(first, list) and [*map(type, first)] in shapes


def _is_mapping(value: Any) -> bool:
    numbers = value.values() if isinstance(value, dict) else ()
    return bool(numbers) and all(type(number) in (int, float) for number in numbers)


def _nests(value: Any) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    return isinstance(items, list) and all(isinstance(item, list | dict) for item in items)


def _is_name(value: Any) -> bool:
    return type(value) in (str, int, float)


def _name(value: Any) -> str:
    if not _is_name(value):
        raise TypeError
    return str(value).encode().decode()  # JSON can spell half a character, which is no text


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value
