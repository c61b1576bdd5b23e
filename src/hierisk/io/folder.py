"""A folder of Parquet files as one input."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from hierisk.errors import HieriskError
from hierisk.io.source import Source, writing_temporary
from hierisk.io.tables import reading_parquet

_DASK_INDEX = "__null_dask_index__"


@contextmanager
def as_one_file(path: str) -> Iterator[Any]:
    """The path itself, or for a folder a `Source` with the rows of all its files."""
    if path == "-" or not Path(path).is_dir():
        yield path
        return
    parts = _parts(Path(path))
    with writing_temporary():
        scratch = tempfile.TemporaryDirectory(prefix="hierisk-")
    with scratch:
        merged = Path(scratch.name, "merged.parquet")
        with reading_parquet(path), writing_temporary():
            pl.concat(parts, how="vertical_relaxed").sink_parquet(merged, compression="lz4")
        yield Source(path, merged, "parquet")


def _parts(folder: Path) -> list[pl.LazyFrame]:
    names = sorted(filter(_is_data, _files_in(folder)), key=_natural_order)
    if not names:
        raise HieriskError(f"{folder} is a folder with no Parquet file")
    parts, columns = [], None
    for name in names:
        with reading_parquet(str(folder / name)):
            part = _scan(folder, name)
            own = part.collect_schema().names()
        columns = columns or own
        if differing := set(own) ^ set(columns):
            raise HieriskError(
                f"only one of {folder / names[0]} and {folder / name} has the column "
                f"{min(differing)!r}; the files of a folder must have the same columns"
            )
        parts.append(part.select(pl.selectors.by_name(columns)))
    return parts


def _files_in(folder: Path) -> Iterator[Path]:
    return (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def _is_data(name: Path) -> bool:
    """Writers keep markers and checksums under names such as _SUCCESS and .part.crc."""
    return not any(part.startswith(("_", ".")) for part in name.parts)


def _natural_order(name: Path) -> list[Any]:
    """Part 2 comes before part 10."""
    pieces = re.split(r"(\d+)", name.as_posix())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _scan(folder: Path, name: Path) -> pl.LazyFrame:
    """A file's rows, with the columns that its folders stand for, as in year=2024/."""
    pairs = (unquote(part).split("=", 1) for part in name.parent.parts if "=" in part)
    rows = pl.scan_parquet((folder / name).absolute(), glob=False, hive_partitioning=False)
    constants = [pl.lit(value).alias(column) for column, value in pairs]
    return rows.drop(_DASK_INDEX, strict=False).with_columns(constants)
