"""Decisions as CSV, TSV, JSON Lines or Parquet, written a batch at a time."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import polars as pl

from hierisk._core.arrays import Array, Matrix, dense
from hierisk.errors import HieriskError, Option
from hierisk.io.output import is_gzip_name, open_output

if TYPE_CHECKING:
    from hierisk.decoding import Decision, Ranked

_FORMATS_BY_ENDING = {
    "": "csv",
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}

# Not a semicolon: many spreadsheets split a line there, and a label would start a cell.
_LIST_SEPARATOR = "|"


@dataclass(frozen=True)
class Target:
    """Where decisions go, and in what form. No path means standard output."""

    path: Path | None
    format: str
    long: bool = False

    @classmethod
    def choose(cls, path: Path | None, format: str = "auto") -> Target:
        """Follow the ending of `path`, unless `format` names a file format."""
        long = format == "long"
        if long or format == "auto":
            format = _format_by_ending(path)
        if format == "parquet" and is_gzip_name(path):
            raise HieriskError(f"cannot write {path}: Parquet is compressed already; drop the .gz")
        return cls(path, format, long)


def decision_frame(ids: pl.Series, decision: Decision) -> pl.DataFrame:
    """One row a decision, with its labels as a list of text in column order."""
    rows, columns = decision.labels.nonzero()
    labels = (
        pl.DataFrame({"row": rows.astype(np.int64), "labels": _names(decision.nodes, columns)})
        .group_by("row")
        .agg("labels")
    )
    return (
        pl.DataFrame({"row": np.arange(len(ids), dtype=np.int64)})
        .join(labels, on="row", how="left", maintain_order="left")
        .select(
            id=ids,
            labels=pl.col("labels").fill_null([]),
            risk=pl.Series(decision.risk),
            optimal=pl.Series(decision.optimal),
            lower_bound=pl.Series(decision.lower_bound),
        )
    )


def ranking_frame(ids: pl.Series, ranked: Ranked) -> pl.DataFrame:
    """One row for each id and label that scores above 0, best first; an id with none keeps one."""
    scores = np.take_along_axis(dense(ranked.scores), ranked.order, axis=1)
    rows, places = np.nonzero(scores)
    labels = _names(ranked.nodes, ranked.order[rows, places])
    frame = _by_id(ids, rows, rank=places + 1, label=labels, score=scores[rows, places])
    return frame.with_columns(risk=pl.Series(ranked.risk).gather(frame["row"])).drop("row")


def size_frame(by_size: Mapping[int, pl.DataFrame]) -> pl.DataFrame:
    """The `decision_frame` of each size as one, in which an id's sizes stand together."""
    frames = [
        frame.select("id", pl.lit(size, pl.Int64).alias("size"), pl.exclude("id")).with_row_index()
        for size, frame in by_size.items()
    ]
    return pl.concat(frames).sort("index", "size").drop("index")


def submission_frame(ids: pl.Series, decision: Decision, marginals: Matrix) -> pl.DataFrame:
    """One row for each id and chosen label, with its probability; an id with none keeps one."""
    rows, columns = decision.labels.nonzero()
    scores = marginals[rows, columns].astype(np.float64) if len(rows) else np.empty(0)
    return _by_id(ids, rows, label=_names(decision.nodes, columns), score=scores).drop("row")


def _names(nodes: Sequence[Hashable], columns: Array) -> pl.Series:
    used, positions = np.unique(columns, return_inverse=True)
    return pl.Series([str(nodes[column]) for column in used], dtype=pl.String).gather(positions)


def _by_id(ids: pl.Series, rows: Array, **entries: Array | pl.Series) -> pl.DataFrame:
    """The entries under the ids of their rows, and one of nulls for an id that has none."""
    listed = pl.DataFrame({"row": rows.astype(np.int64), **entries})
    every = pl.DataFrame({"row": np.arange(len(ids), dtype=np.int64), "id": ids})
    return every.join(listed, on="row", how="left", maintain_order="left_right")


def write_decisions(frames: Iterable[pl.DataFrame], target: Target, *, header: bool = True) -> None:
    """Write one or more frames of decisions or rankings. A failure leaves nothing behind."""
    if target.long:
        frames = map(_one_label_a_row, frames)
    with open_output(target.path) as stream:
        if target.format == "parquet":
            _write_parquet(frames, stream)
        else:
            for index, frame in enumerate(frames):
                stream.write(_as_text(frame, target.format, header=header and index == 0).encode())


def guard_formula(cell: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run."""
    return pl.when(_needs_guard(cell)).then(cell.str.replace("^", "'")).otherwise(cell)


def unguard_formula(cell: pl.Expr) -> pl.Expr:
    """The inverse of `guard_formula`."""
    return pl.when(_needs_guard(cell)).then(cell.str.strip_prefix("'")).otherwise(cell)


def unguarded(cells: pl.Series) -> pl.Series:
    """Cells as they were before `guard_formula`."""
    if cells.dtype != pl.String or not cells.str.starts_with("'").any():
        return cells
    return (
        cells.to_frame("cell").select(unguard_formula(pl.col("cell"))).to_series().alias(cells.name)
    )


def join_labels(labels: pl.Expr) -> pl.Expr:
    """A list of labels as one cell, with a backslash before their own bars and backslashes."""
    escaped = pl.element().str.replace_all(rf"[\\{_LIST_SEPARATOR}]", r"\${0}")
    return labels.list.eval(escaped).list.join(_LIST_SEPARATOR)


def split_labels(cell: pl.Expr) -> pl.Expr:
    """The inverse of `join_labels`."""
    labels = cell.fill_null("").str.extract_all(rf"(?s)(?:\\.|[^{_LIST_SEPARATOR}])+")
    return labels.list.eval(pl.element().str.replace_all(rf"\\([\\{_LIST_SEPARATOR}])", "${1}"))


def _needs_guard(cell: pl.Expr) -> pl.Expr:
    # Text that looks guarded already is guarded again, or the guard could not be undone.
    risky = cell.str.contains(r"^'*(?:[\t\r]|\s*[=+\-@])")
    return risky & ~cell.str.contains(r"^'*-[0-9]+(?:\.[0-9]+)?$")


def _format_by_ending(path: Path | None) -> str:
    if path is None:
        return "csv"
    ending = (path.with_suffix("") if is_gzip_name(path) else path).suffix.lower()
    if ending not in _FORMATS_BY_ENDING:
        raise HieriskError(
            f"cannot tell how to write {path} from its ending; "
            "use .csv, .tsv, .jsonl or .parquet, or name one of them with ",
            Option("format"),
        )
    return _FORMATS_BY_ENDING[ending]


def _one_label_a_row(frame: pl.DataFrame) -> pl.DataFrame:
    if "labels" not in frame.columns:
        return frame
    return frame.select(pl.col("^(id|size)$"), label="labels").explode("label", empty_as_null=True)


def _as_text(frame: pl.DataFrame, format: str, *, header: bool) -> str:
    if format == "jsonl":
        return frame.write_ndjson()
    cells = frame.with_columns(join_labels(pl.col(pl.List(pl.String))))
    return cells.with_columns(
        guard_formula(pl.col(name)).replace("", None)
        for name, dtype in cells.schema.items()
        if dtype == pl.String
    ).write_csv(separator="\t" if format == "tsv" else ",", include_header=header)


def _write_parquet(frames: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    # Polars cannot append to a file, so the batches wait on disk and are merged as a stream.
    with tempfile.TemporaryDirectory(prefix="hierisk-") as folder:
        parts = []
        for index, frame in enumerate(frames):
            parts.append(Path(folder, f"{index}.arrow"))
            parts[-1].write_bytes(frame.write_ipc(None, compression="lz4").getvalue())
        merged = Path(folder, "merged.parquet")
        try:
            pl.scan_ipc(parts, glob=False).sink_parquet(merged)
        except pl.exceptions.ComputeError as error:
            raise OSError(str(error)) from error
        with merged.open("rb") as finished:
            shutil.copyfileobj(finished, stream)
