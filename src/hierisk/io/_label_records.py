"""The (id, label) pairs of records: what decode writes in JSON Lines or Parquet, or a data set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import polars as pl
from polars.exceptions import PolarsError

from hierisk._core import limits
from hierisk.errors import HieriskError, Part, listing
from hierisk.io._marks import marked, rows_that_hold
from hierisk.io.columns import TableOptions
from hierisk.io.datasets.formats import data_format, read_sheet
from hierisk.io.datasets.labels import LabelReader
from hierisk.io.datasets.sheet import Sheet, label_candidates
from hierisk.io.json_lines import json_values
from hierisk.io.matching import FILE_NAME, ID, LABEL, FileLabels, is_heading
from hierisk.io.source import Notes, Source

LABELS = rf"(?:true_|gold_|pred_|predicted_)?(?:{LABEL})(?:s|es)?|categories|truth"


@dataclass(frozen=True)
class Pairs:
    frame: pl.DataFrame
    """`row`, `id` and `label`, null for an id with none; decode's `size`, `rank` or `score`."""
    place: Callable[[int], Part]


def extras(names: list[str]) -> list[str]:
    if is_ranking(names):
        return ["score"]
    is_k_best = names[:2] == ["id", "rank"] and "risk" in names
    return ["size"] * (names[:2] == ["id", "size"]) + ["rank"] * is_k_best


def is_review(names: list[str]) -> bool:
    return names[:1] == ["id"] and "doubt" in names and ("path" in names or "paths" in names)


def is_ranking(names: list[str]) -> bool:
    return names[:4] == ["id", "rank", "label", "score"]


def is_decided(names: list[str]) -> bool:
    """Whether these are the columns of something that decode writes."""
    return is_ranking(names) or is_review(names) or (names[:1] == ["id"] and "risk" in names)


def holds_records(source: Source) -> bool:
    """Whether a file is no plain table: Parquet with lists, JSON, ARFF, libsvm or fastText's."""
    if source.kind == "text":
        return data_format(source) != "table"
    try:
        schema = pl.scan_parquet(source.path.absolute(), glob=False).collect_schema()
    except PolarsError:
        return False
    return any(kind.is_nested() for kind in schema.values())


def record_pairs(source: Source, matcher: FileLabels, columns: TableOptions, note: Notes) -> Pairs:
    keys = "id_column", "label_column", "mark_column", "label_separator"
    columns.refuse(source.name, "no delimited text", but=keys)
    sheet = _from_mapping(source) or read_sheet(source, note)
    names = sheet.columns.columns
    label = _label_field(sheet, columns)
    id = _id_field(sheet, label, columns)
    if id is None:
        note(f"{sheet.name} has no ids, so rows are numbered from 1")
    try:
        if is_decided(names):
            lists = sheet.columns.select(pl.concat_list(label)).to_series()
        else:
            reader = LabelReader(matcher.hierarchy, columns.label_separator, None, note)
            lists = reader.last_nodes(sheet, label)
        frame = sheet.columns.select(
            *extras(names),
            id=(pl.int_range(1, pl.len() + 1) if id is None else pl.col(id)).cast(pl.String),
            label=lists.cast(pl.List(pl.String)),
        )
        frame = frame.with_row_index("row")
        if (holds := _holds(sheet, {id, label}, columns, note)) is not None:
            frame = frame.with_columns(label=pl.when(holds).then("label")).filter(
                holds.is_not_null()
            )
    except PolarsError as error:
        raise HieriskError(f"{source.name} is damaged or truncated ({error})") from None
    return Pairs(frame.explode("label", empty_as_null=True), sheet.place)


def _from_mapping(source: Source) -> Sheet | None:
    """One JSON object that gives each id its labels."""
    if source.kind != "text" or not source.start().startswith("{"):
        return None
    if (
        source.start().rstrip().endswith("}")
        and len([*islice(filter(str.strip, source.lines()), 2)]) > 1
    ):
        return None  # JSON Lines
    limits.FILE_BYTES.check(source.path.stat().st_size, source.name)
    whole, place = next(json_values(source, verbatim=True))
    if any(is_heading(f"id|{LABELS}|target", key) for key in whole):
        return None
    ids, lists = (
        list(whole),
        [each if isinstance(each, list) else [each] for each in whole.values()],
    )
    if not all(isinstance(label, str) for each in lists for label in each):
        raise HieriskError(place, ": a JSON object must give each id a list of labels")
    frame = pl.DataFrame(
        [pl.Series("id", ids, pl.String), pl.Series("labels", lists, pl.List(pl.String))]
    )
    return Sheet(source.name, frame, lambda row: f"{source.name}, id {ids[row]!r}")


def _label_field(sheet: Sheet, columns: TableOptions) -> str:
    names = sheet.columns.columns
    if (at := columns.find("label", names, sheet.name)) is not None:
        return names[at]
    found = (
        [sheet.label_column] if sheet.label_column else [n for n in names if is_heading(LABELS, n)]
    )
    found = found or label_candidates(sheet)
    plain = [name for name in found if name.casefold() in ("label", "labels", "term")]
    if len(found) == 1 or plain[:1] == found[:1] != []:
        return found[0]
    raise HieriskError(
        f"{sheet.name} needs the fields id and labels, but has {listing(names)}; name that of the "
        "labels with ",
        columns.option("label_column"),
    )


def _id_field(sheet: Sheet, label: str, columns: TableOptions) -> str | None:
    names = sheet.columns.columns
    if columns.id_column is not None:
        return None if (at := columns.find("id", names, sheet.name)) is None else names[at]
    others = [c.name for c in sheet.columns if c.name != label and not c.dtype.is_float()]
    found = (
        name for pattern in ("id", ID, FILE_NAME) for name in others if is_heading(pattern, name)
    )
    return next(found, None)


def _holds(
    sheet: Sheet, taken: set[str | None], columns: TableOptions, note: Notes
) -> pl.Series | None:
    """Only beside an id and a single label: elsewhere a column of 0 and 1 is a feature."""
    frame = sheet.columns
    if (at := columns.find("mark", frame.columns, sheet.name)) is not None:
        return marked(frame[:, at], sheet.place)
    used = frame.select(name for name in taken if name is not None)
    if None in taken or is_decided(frame.columns) or any(k.is_nested() for k in used.dtypes):
        return None
    spare = {c.name: c for c in frame if c.name not in taken and not c.dtype.is_nested()}
    return rows_that_hold(spare, columns, sheet.name, sheet.place, note)[0]
