"""Parquet and JSON records as typed frames, a block at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
from polars.exceptions import PanicException, PolarsError

from hierisk.errors import HieriskError, Line, Part
from hierisk.io.documents import json_opening, json_values
from hierisk.io.source import Lines, Source, scratch_folder, writing_temporary

PARQUET_CELLS = 2**20
# Each column of a block takes some time, so even a very wide block has a few hundred rows.
_MOST_COLUMNS_COUNTED = 2**12
PANDAS_INDEX = "__index_level_0__"
_DASK_INDEX = "__null_dask_index__"

Frames = Iterator[tuple[pl.DataFrame, Callable[[int], Part], float]]
"""Each block's rows, the place of each row, and the share of the file that is read."""


def row_place(file: str, start: int, row: int) -> str:
    return f"{file}, row {start + row + 1}"


def parquet_frames(source: Source, most_rows: int | None = None) -> Frames:
    """With `most_rows`, just one frame of the first rows."""
    with _reading_parquet(source.name):
        scan, start = _with_index(_scan(source.path), source.path), 0
        rows = scan.select(pl.len()).collect().item()
        schema = scan.collect_schema()
        step = max(1, PARQUET_CELLS // min(max(1, schema.len()), _MOST_COLUMNS_COUNTED))
        binary = [name for name, kind in schema.items() if kind == pl.Binary]
        first = [scan.head(most_rows).collect()] if most_rows else None
        for frame in first or scan.collect_batches(chunk_size=step):
            texts = [_as_text(frame[name]) for name in binary]
            place, start = partial(row_place, source.name, start), start + frame.height
            yield frame.with_columns(texts) if texts else frame, place, start / max(rows, 1)


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)


def _with_index(rows: pl.LazyFrame, path: Path) -> pl.LazyFrame:
    """pandas keeps an evenly spaced index in the metadata. Its default one names nothing."""
    try:
        [index] = json.loads(pl.read_parquet_metadata(path.absolute())["pandas"])["index_columns"]
        name, start, step = index["name"], int(index["start"]), int(index["step"])
    except (KeyError, TypeError, ValueError):
        return rows
    if (name, start, step) == (None, 0, 1):
        return rows
    name = PANDAS_INDEX if name is None or name in rows.collect_schema() else str(name)
    ids = pl.nth(0).cast(pl.Int64) * step + start
    return rows.with_row_index(name).with_columns(ids)


def _as_text(cells: pl.Series) -> pl.Series:
    """Polars reads a UUID as its 16 bytes. Other bytes stay so unless they are text."""
    if (cells.bin.size() == 16).all():
        groups = r"(.{8})(.{4})(.{4})(.{4})"
        is_text = cells.cast(pl.Binary).bin.encode("hex").str.contains("^(?:[2-7].)*$").all()
        if not is_text:
            return cells.bin.encode("hex").str.replace(groups, "${1}-${2}-${3}-${4}-")
    try:
        return cells.cast(pl.String)
    except PolarsError:
        return cells


@contextmanager
def _reading_parquet(name: str) -> Iterator[None]:
    try:
        yield
    except (PolarsError, PanicException, OSError) as error:
        raise HieriskError(f"{name}: the Parquet data is truncated or damaged ({error})") from None


@contextmanager
def as_one_file(path: str) -> Iterator[Any]:
    """The path itself, or for a folder of Parquet files a `Source` with the rows of them all."""
    if path == "-" or not Path(path).is_dir():
        yield path
        return
    parts = _parts(Path(path))
    with scratch_folder() as scratch:
        merged = Path(scratch, "merged.parquet")
        with _reading_parquet(path), writing_temporary():
            pl.concat(parts, how="vertical_relaxed").sink_parquet(merged, compression="lz4")
        yield Source(path, merged, "parquet")


def _parts(folder: Path) -> list[pl.LazyFrame]:
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    # Writers keep markers and checksums under names such as _SUCCESS and .part.crc.
    data = (name for name in files if not any(p.startswith(("_", ".")) for p in name.parts))
    if not (names := sorted(data, key=_natural_order)):
        raise HieriskError(f"{folder} is a folder with no Parquet file")
    parts, columns = [], None
    for name in names:
        # A folder such as year=2024/ stands for a column.
        pairs = (unquote(part).split("=", 1) for part in name.parent.parts if "=" in part)
        constants = [pl.lit(value).alias(column) for column, value in pairs]
        with _reading_parquet(str(folder / name)):
            part = _with_index(_scan(folder / name), folder / name)
            part = part.drop(_DASK_INDEX, strict=False).with_columns(constants)
            own = part.collect_schema().names()
        parts.append(part)
        columns = columns or own
        if differing := (set(own) ^ set(columns)) - {PANDAS_INDEX}:
            raise HieriskError(
                f"only one of {folder / names[0]} and {folder / name} has the column "
                f"{min(differing)!r}; the files of a folder must have the same columns"
            )
    shared = [name for name in columns or () if all(name in p.collect_schema() for p in parts)]
    return [part.select(pl.selectors.by_name(shared)) for part in parts]


def _natural_order(name: Path) -> list[Any]:
    """Part 2 comes before part 10."""
    pieces = re.split(r"(\d+)", name.as_posix())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def json_frames(source: Source) -> Callable[[], Frames]:
    """A list of objects, or one on each line. The frames have the same columns and types.

    That takes a pass: a key may first appear, or first hold a fraction, on the last line.
    """
    if json_opening(source) == "[":
        lists = (each if isinstance(each, list) else [each] for each, _ in json_values(source))
        data = "\n".join(json.dumps(row) for rows in lists for row in rows).encode()
        place = partial(row_place, source.name, 0)
        return partial(iter, [(_objects(Lines(data, 1, 1), source.name, place, None), place, 1.0)])

    def frames(schema: pl.Schema | None) -> Frames:
        for lines in source.line_blocks():
            if not lines.data.isspace():
                place = partial(_line_place, source.name, lines)
                yield _objects(lines, source.name, place, schema), place, lines.share

    empty: list[pl.DataFrame] = []
    for block in frames(None):
        if block[2] == 1 and not empty:
            return partial(iter, [block])
        empty.append(block[0].clear())
    with _same_kinds(source.name):
        return partial(frames, pl.concat(empty, how="diagonal_relaxed").schema)


def _line_place(file: str, lines: Lines, row: int) -> Line:
    return Line(
        file, [at for at, line in enumerate(lines.split(), lines.first) if line.strip()][row]
    )


def _objects(
    lines: Lines, file: str, place: Callable[[int], Part], schema: pl.Schema | None
) -> pl.DataFrame:
    if not lines.data:
        raise HieriskError(f"{file} has no rows")
    with _same_kinds(file):
        try:
            return pl.read_ndjson(lines.data, schema=schema, infer_schema_length=None)
        except PolarsError:
            for row, line in enumerate(filter(str.strip, lines.split())):
                if not _is_object(line):
                    cause = " is not a whole JSON object; it is damaged or truncated"
                    raise HieriskError(place(row), cause) from None
            raise


@contextmanager
def _same_kinds(name: str) -> Iterator[None]:
    try:
        yield
    except PolarsError as error:
        raise HieriskError(
            f"{name}: each key must hold the same kind of value in every row ({error})"
        ) from None


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
