"""Scores in JSON: where the rows are, and where a row keeps its id, labels and scores."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import polars as pl

from hierisk._core import limits
from hierisk.errors import HieriskError, Option, Part, listing
from hierisk.io.columns import Role, TableOptions
from hierisk.io.json_lines import json_values
from hierisk.io.matching import FILE_NAME, ID, LABEL, SCORE, is_heading
from hierisk.io.scores.blocks import ScoreOptions
from hierisk.io.source import Notes, Source, no_notes

_LABELS = rf"(?:{LABEL}|tag|(?:class|label|category|tag|display)_?name)(?:s|es)?|categories"
_SCORES = rf"(?:{SCORE}|conf)s?|probabilities|cats"
_ROWS = r"predictions|responses|results|outputs|data|items|rows|records|images|scores"
_LINKS = re.compile(r'(?i)"(?:child\w*|parent\w*|sub\w*|edges|@\w+)"\s*:')
_DEEPEST_KEY = 3
_ROWS_STUDIED = 200


class _Row(NamedTuple):
    value: Any
    place: Part
    id: str | None = None


@dataclass(frozen=True)
class _Plan:
    """Where a row has its pairs: under the keys of `path`, in one of five forms."""

    form: Literal["objects", "tuples", "lists", "object", "mapping"]
    path: tuple[str, ...]
    label: str | None = None
    score: str | None = None

    def __str__(self) -> str:
        keys = [".".join((*self.path, key)) for key in (self.label, self.score) if key is not None]
        return " with ".join(keys) or ".".join(self.path) or "each row"

    def pairs(self, row: Any, id_key: str | None) -> list[tuple[Any, Any]]:
        for key in self.path:
            row = row[key]
        if self.form == "mapping":
            return [pair for pair in row.items() if self.path or pair[0] != id_key]
        if self.form == "object":
            return [(row[self.label], row[self.score])]
        if self.form == "lists":
            return list(zip(_list(row[self.label]), _list(row[self.score]), strict=True))
        if self.form == "tuples":
            return [(label, score) for label, score in map(_list, _list(row))]
        return [(item[self.label], item[self.score]) for item in _list(row)]


def json_pairs(
    source: Source, options: ScoreOptions, note: Notes
) -> tuple[pl.DataFrame, Callable[[int], Part]]:
    """`row`, `id`, `label` and `score`, with a null label for an id with none; and their places."""
    limits.FILE_BYTES.check(source.path.stat().st_size, source.name)
    rows, columns = _rows(source, options, note), options.columns
    plan = _choose_plan(rows, columns, source.name)
    id_key = _id_key(rows[0], plan, columns, source.name)
    if plan.label is not None and columns.label_column is None:
        note(f"{source.name}: took {plan} as the labels and their scores")
    numbered = id_key is None and rows[0].id is None
    if numbered:
        note(f"{source.name} has no ids, so rows are numbered from 1; see ", Option("id_column"))
    cells: list[tuple[int, str, str | None, str | None]] = []
    seen: set[str] = set()
    for at, row in enumerate(rows):
        try:
            id = str(at + 1) if numbered else _name(row.id if id_key is None else row.value[id_key])
            pairs = [(_label(label), str(score)) for label, score in plan.pairs(row.value, id_key)]
        except (KeyError, TypeError, ValueError, AttributeError):
            wanted = f"{'' if id_key is None else f'{id_key}, and '}labels and scores in {plan}"
            raise HieriskError(row.place, f" is not like the other rows, with {wanted}") from None
        if id in seen and plan.form != "object":
            raise HieriskError(row.place, f": the id {id!r} is repeated; see ", Option("id_column"))
        seen.add(id)
        cells += [(at, id, *pair) for pair in pairs] or [(at, id, None, None)]
    schema = {"row": pl.Int64, "id": pl.String, "label": pl.String, "score": pl.String}
    frame = pl.DataFrame(cells, schema=schema, orient="row")
    places = [row.place for row in rows]
    return frame.cast({"id": pl.Int64}) if numbered else frame, places.__getitem__


def has_scores(row: Any) -> bool:
    """Whether a value of JSON gives labels their scores."""
    return bool(_plans(row, TableOptions()))


def holds_json_scores(source: Source) -> bool:
    """Whether a document has rows of fractions, and so is no hierarchy."""
    limits.FILE_BYTES.check(source.path.stat().st_size, source.name)
    if _LINKS.search(source.text()):
        return False
    try:
        pairs, _ = json_pairs(source, ScoreOptions(layout="long"), no_notes)
    except HieriskError:
        return False
    scores = pairs["score"].drop_nulls().cast(pl.Float64, strict=False)
    return bool((scores % 1 != 0).any())


def _rows(source: Source, options: ScoreOptions, note: Notes) -> list[_Row]:
    documents = [_Row(*document) for document in json_values(source)]
    if len(documents) != 1:
        return documents
    whole = _unwrapped(documents[0].value, options.columns)
    if isinstance(whole, dict) and _maps_ids(whole, options.columns):
        return [_Row(row, f"{source.name}, id {id!r}", id) for id, row in whole.items()]
    if not isinstance(whole, list) or _is_one_row(whole, source.name, options, note):
        return [_Row(whole, documents[0].place)]
    return [_Row(row, f"{source.name}, row {at}") for at, row in enumerate(whole, 1)]


def _unwrapped(whole: Any, columns: TableOptions) -> Any:
    """The rows of {"model": ..., "predictions": rows}."""
    if not isinstance(whole, dict) or columns.name("id") in whole or _is_name(whole.get("id")):
        return whole
    inner = [value for key, value in whole.items() if is_heading(_ROWS, key) and _nests(value)]
    return inner[0] if len(inner) == 1 else whole


def _maps_ids(whole: dict[str, Any], columns: TableOptions) -> bool:
    """A key named id shows a table saved by columns, in which the other keys are labels."""
    is_row = any(plan.form == "lists" and not plan.path for plan in _plans(whole, columns))
    return _nests(whole) and not is_row and "id" not in whole


def _is_one_row(whole: list[Any], file: str, options: ScoreOptions, note: Notes) -> bool:
    """A pipeline gives a list of pairs for one input, and also for the best label of several."""
    plans = [plan for plan in _plans(whole, options.columns) if not plan.path]
    if len(plans) != 1 or _id_key(_Row(whole[0], file), plans[0], options.columns, file):
        return False
    if options.layout != "auto" or len(whole) == 1:
        return options.layout == "wide" or plans[0].form == "tuples"
    try:
        labels, scores = zip(*plans[0].pairs(whole, None), strict=True)
        if len(set(labels)) < len(labels):
            return False
        is_ranked = list(scores) == sorted(scores, reverse=True)
    except (KeyError, TypeError, ValueError):
        return False
    each = Option("layout", "long"), " takes each label as a row of its own"
    if not is_ranked:
        one = Option("layout", "wide"), " takes them as one row, and "
        raise HieriskError(f"{file} is one list of labels with scores: ", *one, *each)
    note(f"{file}: took its one list as the scores of one row; ", *each)
    return True


def _choose_plan(rows: Sequence[_Row], columns: TableOptions, file: str) -> _Plan:
    # The first rows may all be empty.
    plans = next(filter(None, (_plans(row.value, columns) for row in rows)), [])
    options = columns.option("label_column"), " and ", columns.option("score_column")
    if len(plans) > 1:
        found = listing(list(map(str, plans)))
        raise HieriskError(f"{file}: any of {found} could be meant; name the keys with ", *options)
    if not plans:
        keys = dict.fromkeys(key for row in rows[:_ROWS_STUDIED] for key in _keys(row.value))
        hint = (f"; among {listing(keys, 8)}, name their keys with ", *options) if keys else ()
        raise HieriskError(f"{file} is JSON, but no labels with scores were found in it", *hint)
    return plans[0]


def _keys(value: Any, depth: int = _DEEPEST_KEY) -> list[str]:
    """Those that hold names or numbers, at any depth that is searched."""
    first = value[0] if isinstance(value, list) and value else value
    if not isinstance(first, dict) or depth < 0:
        return []
    return [found for key, each in first.items() for found in _keys(each, depth - 1) or [key]]


def _plans(row: Any, columns: TableOptions) -> list[_Plan]:
    """Those of the surest kind: a row may give its best label beside all of them."""
    found = [plan for plan in _search(row, (), columns) if _is_asked_for(plan, columns)]

    def doubt(plan: _Plan) -> int:
        if plan.form != "mapping":
            return int(plan.form == "object")
        named = plan.path and is_heading(f"{_SCORES}|{_LABELS}", plan.path[-1])
        return 0 if named else 2 if plan.path else 3

    return [plan for plan in found if doubt(plan) == min(map(doubt, found))]


def _is_asked_for(plan: _Plan, columns: TableOptions) -> bool:
    names = filter(None, (columns.name("label"), columns.name("score")))
    return plan.label is not None or all(name in plan.path for name in names)


def _search(value: Any, path: tuple[str, ...], columns: TableOptions) -> Iterator[_Plan]:
    if isinstance(value, list) and value:
        first = value[0]
        if isinstance(first, dict):
            yield from (_Plan("objects", path, *keys) for keys in _roles(first, path, columns))
        elif isinstance(first, list) and [*map(type, first)] in (
            [str, float],
            [str, int],
            [int, float],
        ):
            yield _Plan("tuples", path)
    elif isinstance(value, dict):
        firsts = {key: each[0] for key, each in value.items() if isinstance(each, list) and each}
        for label, score in _roles(firsts, path, columns):
            if len(value[label]) == len(value[score]):
                yield _Plan("lists", path, label, score)
        yield from (
            _Plan("object", path, *keys) for keys in _roles(value, path, columns, sure=True)
        )
        scores = [each for key, each in value.items() if path or not _may_be_id(key, each, columns)]
        if scores and all(map(_is_number, scores)):
            yield _Plan("mapping", path)
        if len(path) < _DEEPEST_KEY:
            for key, each in value.items():
                yield from _search(each, (*path, key), columns)


def _roles(
    item: dict[str, Any], path: tuple[str, ...], columns: TableOptions, *, sure: bool = False
) -> list[tuple[str, str]]:
    """Each pair of keys that could hold a label and its score. `sure` asks for telling names."""

    def keys(role: Role, pattern: str, plain: type) -> list[str]:
        usable = [key for key, value in item.items() if _is_name(value)]
        if (name := columns.name(role)) is not None:
            return [key for key in usable if name in (key, ".".join((*path, key)))]
        named = [key for key in usable if is_heading(pattern, key)]
        if role == "label":
            named = [key for key in named if not isinstance(item[key], float)]
        elif any(_is_number(item[key]) for key in named):
            named = [key for key in named if _is_number(item[key])]
        typed = [key for key in usable if isinstance(item[key], plain) and not is_heading(ID, key)]
        return named or ([] if sure else typed)

    labels, scores = keys("label", _LABELS, str), keys("score", _SCORES, float)
    return [(label, score) for label in labels for score in scores if label != score]


def _id_key(row: _Row, plan: _Plan, columns: TableOptions, file: str) -> str | None:
    record = row.value if isinstance(row.value, dict) else {}
    keys = [key for key in record if key not in (plan.label, plan.score) or plan.path]
    if columns.lacks("id", keys):
        return None
    if (name := columns.name("id")) is not None:
        if name not in keys:
            known = f"; it has {listing(keys, 8)}" if keys else ""
            raise HieriskError(row.place, f" has no key {name!r} for ", Option("id_column"), known)
        return name
    keys = [key for key in keys if _may_be_id(key, record[key], columns)] if row.id is None else []
    for pattern in ("id", ID, FILE_NAME):
        if len(found := [key for key in keys if is_heading(pattern, key)]) > 1:
            raise HieriskError(
                f"{file}: any of {listing(found)} could hold the ids; name one with ",
                Option("id_column"),
            )
        if found:
            return found[0]
    return None


def _may_be_id(key: str, value: Any, columns: TableOptions) -> bool:
    fits = _is_name(value) and not isinstance(value, float) and is_heading(f"{ID}|{FILE_NAME}", key)
    return fits or key == columns.name("id")


def _nests(value: Any) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    return isinstance(items, list) and all(isinstance(item, list | dict) for item in items)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_name(value: Any) -> bool:
    return type(value) in (str, int, float)


def _name(value: Any) -> str:
    if not _is_name(value):
        raise TypeError
    return str(value).encode().decode()  # JSON can spell half a character, which is no text


def _label(value: Any) -> str:
    return _name(value).removeprefix("__label__")  # as fastText's Python module gives them


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value
